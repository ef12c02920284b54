#include "io/pytorch/checkpoint_tensors.h"

#include <utility>

#include "io/common/errors.h"
#include "io/common/limits.h"
#include "io/pytorch/python_values.h"
#include "kiln/arithmetic.h"
#include "kiln/complex.h"

namespace kiln::detail::io {
namespace {

struct TorchType {
  std::string_view name;
  /// The start of the name of its class of storages. The newer types have none.
  std::string_view storage;
  std::int64_t size;
  std::optional<DType> dtype = {};
  std::optional<Float8> float8 = {};
};

constexpr TorchType torch_types[] = {
    {"float32", "Float", 4, DType::f32},
    {"float64", "Double", 8, DType::f64},
    {"float16", "Half", 2, DType::f16},
    {"bfloat16", "BFloat16", 2, DType::bf16},
    {"int64", "Long", 8, DType::i64},
    {"int32", "Int", 4, DType::i32},
    {"int16", "Short", 2, DType::i16},
    {"int8", "Char", 1, DType::i8},
    {"uint8", "Byte", 1, DType::u8},
    {"uint16", "", 2, DType::u16},
    {"uint32", "", 4, DType::u32},
    {"uint64", "", 8, DType::u64},
    {"bool", "Bool", 1, DType::boolean},
    {"complex32", "", 4, DType::c64},
    {"complex64", "ComplexFloat", 8, DType::c64},
    {"complex128", "ComplexDouble", 16, DType::c128},
    {"qint8", "QInt8", 1},
    {"quint8", "QUInt8", 1},
    {"qint32", "QInt32", 4},
    {"quint4x2", "QUInt4x2", 1},
    {"quint2x4", "QUInt2x4", 1},
    {"float8_e4m3fn", "", 1, DType::f32, Float8::e4m3fn},
    {"float8_e4m3fnuz", "", 1, DType::f32, Float8::e4m3fnuz},
    {"float8_e5m2", "", 1, DType::f32, Float8::e5m2},
    {"float8_e5m2fnuz", "", 1, DType::f32, Float8::e5m2fnuz},
    {"float8_e8m0fnu", "", 1, DType::f32, Float8::e8m0fnu},
    {"float4_e2m1fn_x2", "", 1},
    {"bits1x8", "", 1},
    {"bits2x4", "", 1},
    {"bits4x2", "", 1},
    {"bits8", "", 1},
    {"bits16", "", 2},
};

enum class Rebuild : std::uint8_t {
  /// From storage, offset, sizes, strides, requires_grad, hooks and flags, of which the last three may be absent.
  strided,
  /// The same, with a dtype before the flags.
  strided_with_dtype,
  /// From a tensor, and things that leave its elements as they are.
  wrapper,
  /// From another of these functions, a class, that function's arguments, and Python attributes.
  with_attributes,
  refused,
};

struct Rebuilder {
  std::string_view name;
  Rebuild kind;
  std::string_view refusal = {};
};

constexpr Rebuilder rebuilders[] = {
    {"torch._utils._rebuild_tensor", Rebuild::strided},
    {"torch._utils._rebuild_tensor_v2", Rebuild::strided},
    {"torch._utils._rebuild_tensor_v3", Rebuild::strided_with_dtype},
    {"torch._utils._rebuild_parameter", Rebuild::wrapper},
    {"torch._utils._rebuild_parameter_with_state", Rebuild::wrapper},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor", Rebuild::wrapper},
    {"torch.nn.parameter.Parameter", Rebuild::wrapper},
    {"torch.tensor._rebuild_from_type", Rebuild::with_attributes},
    {"torch._tensor._rebuild_from_type", Rebuild::with_attributes},
    {"torch._tensor._rebuild_from_type_v2", Rebuild::with_attributes},
    {"torch._utils._rebuild_qtensor", Rebuild::refused, "it is quantized by PyTorch; save its dequantize()"},
    {"torch._utils._rebuild_sparse_tensor", Rebuild::refused, "it is sparse; save its to_dense()"},
    {"torch._utils._rebuild_nested_tensor", Rebuild::refused, "it is a nested tensor; save its unbind()"},
    {"torch._utils._rebuild_sparse_csr_tensor", Rebuild::refused, "it is sparse; save its to_dense()"},
    {"torch._utils._rebuild_wrapper_subclass", Rebuild::refused,
     "it is of a class that computes its elements, as a DTensor does; save a plain tensor"},
    {"torch._utils._rebuild_meta_tensor_no_storage", Rebuild::refused, "it is on the meta device, without elements"},
};

/// PyTorch's keys are decimal numbers.
constexpr std::size_t max_storage_key_bytes = 64;

const Rebuilder* find_rebuilder(std::string_view global) {
  const auto* found = std::ranges::find(rebuilders, global, &Rebuilder::name);
  return found == std::end(rebuilders) ? nullptr : found;
}

const TorchType* find_torch_type(std::string_view name, std::string_view TorchType::* field) {
  const auto* found = std::ranges::find(torch_types, name, field);
  return name.empty() || found == std::end(torch_types) ? nullptr : found;
}

const TorchType* type_of_dtype(std::string_view global) {
  constexpr std::string_view module = "torch.";
  return global.starts_with(module) ? find_torch_type(global.substr(module.size()), &TorchType::name) : nullptr;
}

const TorchType* type_of_storage(std::string_view global) {
  constexpr std::string_view suffix = "Storage";
  if (global == "torch.storage.UntypedStorage") global = "torch.ByteStorage";
  if (!global.ends_with(suffix)) return nullptr;
  global.remove_suffix(suffix.size());
  for (const std::string_view module : {"torch.cuda.", "torch."}) {
    if (global.starts_with(module)) return find_torch_type(global.substr(module.size()), &TorchType::storage);
  }
  return nullptr;
}

struct StorageReference {
  const TorchType* type;
  std::string_view key;
  std::int64_t count;
};

/// From ("storage", class, key, device, count). The legacy container adds a view, which is None since PyTorch 0.4.
std::optional<StorageReference> storage_reference(const pickle::Object& reference) {
  using enum pickle::Type;
  const pickle::Object& id = *reference.items[0];
  const auto& fields = id.items;
  if (!id.is_tuple(5) || fields[0]->text != "storage" || fields[1]->type != global ||
      type_of_storage(fields[1]->text) == nullptr || fields[2]->type != text ||
      fields[2]->text.size() > max_storage_key_bytes || fields[4]->type != integer || fields[4]->integer < 0 ||
      fields[4]->integer >> 58 != 0 || (fields.size() > 5 && fields[5]->type != none)) {
    return std::nullopt;
  }
  return StorageReference{type_of_storage(fields[1]->text), fields[2]->text, fields[4]->integer};
}

/// PyTorch negates and conjugates lazily, and saves such a view as the original elements and a flag.
struct LazySigns {
  bool negated = false;
  bool conjugated = false;

  AnyTensor applied_to(AnyTensor x) const {
    if (negated) x = unary(Op::negate, x);
    // A real number is its own conjugate.
    if (conjugated && x.kind() == Complex) x = conj(x);
    return x.eval();
  }
};

class TorchTensorReader {
 public:
  using Arguments = std::span<const pickle::Object* const>;

  TorchTensorReader(const Source& source, const TorchStorages& storages, const std::string& name)
      : source_(source), storages_(storages), name_(name) {}

  Entry whole_storage(const pickle::Object& object) const {
    const StorageReference storage = storage_of(object);
    return view(storage.key, *storage.type, 0, {storage.count}, {1}, {});
  }

  Entry rebuilt(std::string_view function, Arguments arguments) const {
    for (int depth = 0;; ++depth) {
      const Rebuilder* rebuilder = find_rebuilder(function);
      check(rebuilder != nullptr && depth < max_nesting && !arguments.empty());
      switch (rebuilder->kind) {
        case Rebuild::wrapper:
          check(arguments[0]->type == pickle::Type::call);
          function = arguments[0]->text;
          arguments = Arguments(arguments[0]->items).first(arguments[0]->arguments);
          break;
        case Rebuild::with_attributes:
          check(arguments.size() == 4 && arguments[0]->type == pickle::Type::global && arguments[2]->is_tuple(0));
          function = arguments[0]->text;
          arguments = arguments[2]->items;
          break;
        case Rebuild::refused:
          return refused_entry({.name = name_,
                                .has_shape = false,
                                .stored_type = std::string(function.substr(function.find("build_") + 6))},
                               source_, std::string(rebuilder->refusal));
        default:
          return strided(arguments, rebuilder->kind == Rebuild::strided_with_dtype);
      }
    }
  }

 private:
  void check(bool well_formed) const {
    if (!well_formed) fail_load(source_.path(), "tensor {}: its description is damaged", in_quotes(name_));
  }

  StorageReference storage_of(const pickle::Object& reference) const {
    const std::optional<StorageReference> storage = storage_reference(reference);
    if (!storage) {
      fail_load(source_.path(), "tensor {}: it refers to a storage in a way that torch.save does not",
                in_quotes(name_));
    }
    return *storage;
  }

  Entry strided(Arguments arguments, bool with_dtype) const {
    check(arguments.size() >= (with_dtype ? 7 : 4) && arguments[0]->type == pickle::Type::persistent &&
          arguments[1]->type == pickle::Type::integer && arguments[1]->integer >= 0);
    const StorageReference storage = storage_of(*arguments[0]);
    const TorchType* type = with_dtype ? type_of_dtype(arguments[6]->text) : storage.type;
    const auto sizes = python_sizes(*arguments[2]);
    const auto strides = python_sizes(*arguments[3]);
    check(type != nullptr && sizes && strides && sizes->size() == strides->size());

    LazySigns signs;
    const std::size_t flags_at = with_dtype ? 7 : 6;
    if (arguments.size() > flags_at && arguments[flags_at]->type != pickle::Type::none) {
      const pickle::Object& flags = *arguments[flags_at];
      check(flags.type == pickle::Type::dict && flags.items.size() <= 4);
      for (std::size_t i = 0; i < flags.items.size(); i += 2) {
        const std::string_view flag = flags.items[i]->text;
        check((flag == "neg" || flag == "conj") && flags.items[i + 1]->type == pickle::Type::boolean);
        (flag == "neg" ? signs.negated : signs.conjugated) = flags.items[i + 1]->integer != 0;
      }
    }
    return view(storage.key, *type, arguments[1]->integer, *sizes, *strides, signs);
  }

  Entry view(std::string_view key, const TorchType& type, std::int64_t offset, const std::vector<std::int64_t>& sizes,
             const std::vector<std::int64_t>& strides, LazySigns signs) const {
    TensorInfo info = {.name = name_,
                       .stored_type = fmt::format("torch.{}", type.name),
                       .stored_bytes = checked_bytes(source_, name_, sizes, type.size)};
    if (sizes.size() > max_rank) {
      info.has_shape = false;
      return refused_entry(info, source_, fmt::format("it has {} axes, and the most is {}", sizes.size(), max_rank));
    }
    info.shape = sizes;
    if (!type.dtype) return refused_entry(info, source_, fmt::format("Kiln has no dtype for {}", info.stored_type));
    check(!signs.negated || type.dtype != DType::boolean);
    info.dtype = type.dtype;

    const std::shared_ptr<TorchStorage>& storage = storages_.by_key.at(key);
    const Layout layout = info.stored_bytes == 0 ? row_major(info.shape) : Layout{info.shape, strides, offset};
    const std::int64_t stored = static_cast<std::int64_t>(storage->size()) / type.size;
    const std::int64_t reach = info.stored_bytes == 0 ? 0 : checked_reach(source_, name_, layout, stored) * type.size;
    if (std::cmp_greater(info.stored_bytes, std::max<std::uint64_t>(storage->size(), max_expanded_bytes))) {
      return refused_entry(info, source_,
                           fmt::format("it expands a storage of {} bytes to {}, and the most is {}", storage->size(),
                                       info.stored_bytes, max_expanded_bytes));
    }
    storage->add_tensor();
    const Encoding encoding = {storages_.order, type.float8, /*half_pairs=*/type.name == "complex32"};
    return {info,
            [storage, layout, signs, encoding, reach, wanted = info.stored_bytes, name = name_, dtype = *type.dtype] {
              const Source data = storage->bytes(static_cast<std::uint64_t>(wanted), static_cast<std::uint64_t>(reach));
              return signs.applied_to(stored_tensor(data, name, layout, dtype, encoding));
            }};
  }

  const Source& source_;
  const TorchStorages& storages_;
  const std::string& name_;
};

}  // namespace

TorchStorages declared_storages(const pickle::Pickle& pickle) {
  TorchStorages storages;
  for (const pickle::Object& object : pickle.objects()) {
    if (object.type != pickle::Type::persistent) continue;
    const std::optional<StorageReference> reference = storage_reference(object);
    if (!reference) continue;
    const auto size = static_cast<std::uint64_t>(reference->count * reference->type->size);
    std::shared_ptr<TorchStorage>& storage = storages.by_key[reference->key];
    if (storage == nullptr) storage = std::make_shared<TorchStorage>(size);
    if (storage->size() != size) {
      fail_load(pickle.path(), "storage {} is given two sizes", in_quotes(reference->key));
    }
  }
  return storages;
}

bool is_torch_tensor(const pickle::Object& object) {
  if (object.type == pickle::Type::call) return find_rebuilder(object.text) != nullptr;
  if (object.type != pickle::Type::persistent) return false;
  const pickle::Object& id = *object.items[0];
  return !id.is_tuple(1) || id.items[0]->text != "module";
}

Entry torch_entry(const Source& source, const TorchStorages& storages, const std::string& name,
                  const pickle::Object& object) {
  const TorchTensorReader reader(source, storages, name);
  if (object.type == pickle::Type::persistent) return reader.whole_storage(object);
  return reader.rebuilt(object.text, std::span(object.items).first(object.arguments));
}

}  // namespace kiln::detail::io
