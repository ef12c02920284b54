#include "io/pytorch/python_values.h"

#include <fmt/core.h>

#include <cstring>

#include "core/dtype/dtype.h"
#include "io/common/limits.h"
#include "io/common/utf8.h"

namespace kiln::detail::io {
namespace {

/// Finding an integer's digits takes quadratic time. The state of a random generator has 16 bytes.
constexpr std::size_t max_integer_bytes = 64;

/// Longer than the name of any dtype or kind of device.
constexpr std::size_t max_type_name_bytes = 32;

constexpr std::size_t max_class_name_bytes = 512;
constexpr std::size_t max_path_parts = 64;

/// A function within NumPy's core, which version 2 renamed. Empty for any other global.
std::string_view numpy_function(std::string_view global) {
  for (const std::string_view core : {"numpy.core.", "numpy._core."}) {
    if (global.starts_with(core)) return global.substr(core.size());
  }
  return {};
}

bool is_type_name(const pickle::Object& object) {
  return object.type == pickle::Type::text && object.text.size() <= max_type_name_bytes;
}

MetadataValue wide_integer_value(std::string_view bytes) {
  if (bytes.size() == 9 && bytes.back() == 0) {
    std::uint64_t value = 0;
    std::memcpy(&value, bytes.data(), sizeof(value));
    return value;
  }
  // The magnitude of a negative number is its complement plus one. The digits are kept least significant first.
  const bool negative = (bytes.back() & 0x80) != 0;
  std::string digits = "0";
  for (std::size_t i = bytes.size(); i-- > 0;) {
    int carry = static_cast<std::uint8_t>(negative ? ~bytes[i] : bytes[i]) + (negative && i == 0 ? 1 : 0);
    for (char& digit : digits) {
      carry += (digit - '0') * 256;
      digit = static_cast<char>('0' + carry % 10);
      carry /= 10;
    }
    for (; carry > 0; carry /= 10) digits += static_cast<char>('0' + carry % 10);
  }
  if (negative) digits += '-';
  return std::string(digits.rbegin(), digits.rend());
}

/// Protocol 2 has no bytes, so it holds them as text with one character for each.
std::optional<std::string> latin1_bytes(std::string_view utf8) {
  std::string bytes;
  while (!utf8.empty()) {
    const auto [code, length] = first_character(utf8);
    if (length == 0 || code > 0xFF) return std::nullopt;
    bytes += static_cast<char>(code);
    utf8.remove_prefix(length);
  }
  return bytes;
}

std::optional<std::string> immutable_bytes(const pickle::Object& object) {
  if (object.type == pickle::Type::bytes) return std::string(object.text);
  if (object.calls("builtins.bytes") && object.arguments == 0) return "";
  if (object.calls("_codecs.encode") && object.arguments == 2 && object.items[0]->type == pickle::Type::text &&
      object.items[1]->text == "latin1") {
    return latin1_bytes(object.items[0]->text);
  }
  return std::nullopt;
}

/// From numpy.dtype(code, ...), whose state has the byte order second and the names of any fields fourth.
std::optional<std::string> numpy_descr(const pickle::Object& dtype) {
  if (!dtype.calls("numpy.dtype") || dtype.arguments == 0 || !is_type_name(*dtype.items[0]) || dtype.state == nullptr ||
      !dtype.state->is_tuple(2) || !is_type_name(*dtype.state->items[1])) {
    return std::nullopt;
  }
  if (dtype.state->is_tuple(4) && dtype.state->items[3]->is_tuple(0)) return "structured";
  return fmt::format("{}{}", dtype.state->items[1]->text, dtype.items[0]->text);
}

std::optional<PickledArray> pickled_array(const pickle::Object& dtype, std::optional<std::vector<std::int64_t>> sizes,
                                          bool fortran_order, const pickle::Object& data) {
  std::optional<std::string> descr = numpy_descr(dtype);
  if (!descr || !sizes) return std::nullopt;
  PickledArray array = {{std::move(*descr), fortran_order, std::move(*sizes)}, {}};
  if (!numpy_dtype(array.header.descr) && !numpy_string_width(array.header.descr)) return array;
  // Python 2's bytes are its strings.
  std::optional<std::string> elements = data.type == pickle::Type::text ? std::string(data.text) : python_bytes(data);
  if (!elements) return std::nullopt;
  array.elements = std::move(*elements);
  return array;
}

template <class Stored, class Result>
MetadataValue widened_scalar(const std::string& bytes) {
  Stored value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof(value));
  return static_cast<Result>(value);
}

std::optional<MetadataValue> numpy_scalar(const pickle::Object& object) {
  std::optional<PickledArray> array = numpy_array(object);
  if (array && numpy_string_width(array->header.descr)) return numpy_strings(array->header, array->elements);
  const std::optional<DType> dtype = array ? numpy_dtype(array->header.descr) : std::nullopt;
  // Metadata has no complex type, so such a scalar becomes a tensor.
  if (!dtype || is_complex(*dtype) || std::ssize(array->elements) != element_size(*dtype)) return std::nullopt;
  std::string& bytes = array->elements;
  if (array->header.order() == std::endian::big) std::ranges::reverse(bytes);
  // clang-format off
  switch (*dtype) {
    case DType::f16: return widened_scalar<Float16, float>(bytes).as<double>();
    case DType::f32: return widened_scalar<float, double>(bytes);
    case DType::f64: return widened_scalar<double, double>(bytes);
    case DType::i8:  return widened_scalar<std::int8_t, std::int64_t>(bytes);
    case DType::i16: return widened_scalar<std::int16_t, std::int64_t>(bytes);
    case DType::i32: return widened_scalar<std::int32_t, std::int64_t>(bytes);
    case DType::i64: return widened_scalar<std::int64_t, std::int64_t>(bytes);
    case DType::u8:  return widened_scalar<std::uint8_t, std::int64_t>(bytes);
    case DType::u16: return widened_scalar<std::uint16_t, std::int64_t>(bytes);
    case DType::u32: return widened_scalar<std::uint32_t, std::int64_t>(bytes);
    case DType::u64: return widened_scalar<std::uint64_t, std::uint64_t>(bytes);
    default:         return widened_scalar<std::uint8_t, bool>(bytes);
  }
  // clang-format on
}

std::optional<MetadataValue> path_text(const pickle::Object& call) {
  if (call.arguments > max_path_parts) return std::nullopt;
  std::string text;
  for (const pickle::Object* part : PythonItems(call.items).first(call.arguments)) {
    if (!text.empty() && !text.ends_with('/') && !text.ends_with('\\')) text += '/';
    text += part->text;
  }
  return text.empty() ? "." : text;
}

std::optional<MetadataValue> called_scalar(const pickle::Object& call) {
  if (numpy_function(call.text) == "multiarray.scalar") return numpy_scalar(call);
  if (call.calls("numpy.dtype")) return numpy_descr(call);
  if (call.items.size() != call.arguments || call.state != nullptr || call.appended != nullptr) return std::nullopt;
  if (call.text.starts_with("pathlib.")) return path_text(call);
  if (call.arguments == 2 && call.calls("torch.device") && is_type_name(*call.items[0])) {
    return fmt::format("{}:{}", call.items[0]->text, call.items[1]->integer);
  }
  // This is how a method, or in some versions of Python the member of an enum, is pickled.
  if (call.arguments == 2 && call.calls("builtins.getattr")) return call.items[1]->text;
  if (call.arguments != 1) return std::nullopt;
  using pickle::Type;
  const Type type = call.items[0]->type;
  const bool is_plain = type == Type::boolean || type == Type::integer || type == Type::real || type == Type::text;
  return is_plain ? python_scalar(*call.items[0]) : std::nullopt;
}

/// Whether it is a NumPy array with a state of version, shape, dtype, order and elements.
bool is_reconstructed_array(const pickle::Object& object) {
  return object.type == pickle::Type::call && numpy_function(object.text) == "multiarray._reconstruct" &&
         object.state != nullptr && object.state->is_tuple(5);
}

/// The list of the elements, in row-major order, if the object is a NumPy array of objects.
const pickle::Object* numpy_objects(const pickle::Object& object) {
  if (!is_reconstructed_array(object) || !numpy_descr(*object.state->items[2]).value_or("").starts_with("|O"))
    return nullptr;
  return object.state->items[4];
}

/// Bytes can be the text within two calls.
std::size_t inner_text_size(const pickle::Object* object) {
  for (int level = 0; level < 2 && object->arguments > 0; ++level) object = object->items[0];
  return object->text.size();
}

bool is_plain_sequence(const pickle::Object& object) {
  using enum pickle::Type;
  return object.type == tuple || object.type == list || object.type == set;
}

}  // namespace

std::uint64_t python_value_cost(const pickle::Object& object) {
  std::uint64_t cost = object.text.size();
  // Finding an integer's digits takes quadratic time.
  if (object.type == pickle::Type::wide_integer) return cost > max_integer_bytes ? 0 : cost * cost;
  const std::size_t count = std::min<std::size_t>(object.arguments, max_path_parts);
  for (const pickle::Object* part : PythonItems(object.items).first(count)) cost += inner_text_size(part);
  return is_reconstructed_array(object) ? cost + inner_text_size(object.state->items[4]) : cost;
}

std::optional<MetadataValue> python_scalar(const pickle::Object& object) {
  switch (object.type) {
    case pickle::Type::boolean:
      return object.integer != 0;
    case pickle::Type::integer:
      return object.integer;
    case pickle::Type::wide_integer:
      if (object.text.size() > max_integer_bytes) return std::nullopt;
      return wide_integer_value(object.text);
    case pickle::Type::real:
      return object.real;
    case pickle::Type::text:
    case pickle::Type::global:
      return object.text;
    case pickle::Type::call:
      return called_scalar(object);
    case pickle::Type::persistent:
      // PyTorch's old format refers to the class of a module as ("module", class, file, source).
      if (!object.items[0]->is_tuple(2) || object.items[0]->items[1]->text.size() > max_class_name_bytes) {
        return std::nullopt;
      }
      return object.items[0]->items[1]->text;
    default:
      return std::nullopt;
  }
}

std::optional<std::string> python_bytes(const pickle::Object& object) {
  if (!object.calls("builtins.bytearray")) return immutable_bytes(object);
  return object.arguments == 0 ? "" : immutable_bytes(*object.items[0]);
}

std::optional<PythonItems> python_sequence(const pickle::Object& object) {
  if (is_plain_sequence(object) || object.calls("builtins.complex")) return object.items;
  const pickle::Object* objects = numpy_objects(object);
  if (objects != nullptr && is_plain_sequence(*objects)) return objects->items;
  const bool wraps = object.calls("torch.Size") || object.calls("builtins.set") || object.calls("builtins.frozenset");
  if (wraps && object.items.size() == 1 && is_plain_sequence(*object.items[0])) return object.items[0]->items;
  return std::nullopt;
}

std::optional<std::vector<const pickle::Object*>> python_mapping(const pickle::Object& object) {
  if (object.type == pickle::Type::dict) return object.items;
  const bool has_factory = object.calls("collections.defaultdict");
  if (!has_factory && !object.calls("collections.OrderedDict") && !object.calls("collections.Counter")) {
    return std::nullopt;
  }
  if (object.arguments > 1) return std::nullopt;

  // A Counter is made from a dict, and Python 2's OrderedDict from a list of pairs.
  std::vector<const pickle::Object*> items;
  if (object.arguments == 1 && !has_factory) {
    const pickle::Object& initial = *object.items[0];
    if (initial.type == pickle::Type::dict) {
      items = initial.items;
    } else {
      if (!is_plain_sequence(initial)) return std::nullopt;
      for (const pickle::Object* pair : initial.items) {
        if (!is_plain_sequence(*pair) || pair->items.size() != 2) break;
        items.insert(items.end(), pair->items.begin(), pair->items.end());
      }
    }
  }
  items.insert(items.end(), object.items.begin() + object.arguments, object.items.end());
  return items;
}

std::optional<std::vector<std::int64_t>> python_sizes(const pickle::Object& object) {
  const std::optional<PythonItems> items = python_sequence(object);
  if (!items || items->size() > max_stored_rank) return std::nullopt;
  std::vector<std::int64_t> sizes;
  sizes.reserve(items->size());
  for (const pickle::Object* item : *items) {
    if (item->type != pickle::Type::integer || item->integer < 0) return std::nullopt;
    sizes.push_back(item->integer);
  }
  return sizes;
}

std::optional<PickledArray> numpy_array(const pickle::Object& object) {
  if (object.type != pickle::Type::call) return std::nullopt;
  const std::string_view function = numpy_function(object.text);
  const auto& arguments = object.items;
  if (function == "multiarray.scalar" && object.arguments == 2) {
    return pickled_array(*arguments[0], std::vector<std::int64_t>(), false, *arguments[1]);
  }
  // Protocol 5 gives the buffer, dtype, shape and order.
  if (function == "numeric._frombuffer" && object.arguments >= 4 &&
      (arguments[3]->text == "C" || arguments[3]->text == "F")) {
    return pickled_array(*arguments[1], python_sizes(*arguments[2]), arguments[3]->text == "F", *arguments[0]);
  }
  if (is_reconstructed_array(object)) {
    const auto& state = object.state->items;
    return pickled_array(*state[2], python_sizes(*state[1]), state[3]->integer != 0, *state[4]);
  }
  return std::nullopt;
}

}  // namespace kiln::detail::io
