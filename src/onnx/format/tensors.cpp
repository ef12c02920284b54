#include "onnx/format/tensors.h"

#include <charconv>
#include <cstring>

#include "io/common/entry.h"
#include "onnx/format/elements.h"

namespace kiln::onnx {
namespace {

/// The numbers of the fields of `TensorProto`.
enum class TensorField : std::uint8_t {
  dims = 1,
  data_type = 2,
  segment = 3,
  float_data = 4,
  int32_data = 5,
  int64_data = 7,
  name = 8,
  raw_data = 9,
  double_data = 10,
  uint64_data = 11,
  external_data = 13,
  data_location = 14,
};

template <class... Args>
[[noreturn]] void fail_tensor(const detail::io::Source& file, const std::string& name, detail::io::Cause<Args...> cause,
                              const Args&... args) {
  detail::io::fail_load(file.path(), "tensor {}: {}", detail::io::in_quotes(name),
                        fmt::format(cause, detail::printable(args)...));
}

/// It throws unless the count fits 64 bits even when it is multiplied by the bits of the widest type.
std::uint64_t checked_element_count(const detail::io::Source& file, const TensorProto& tensor) {
  constexpr std::int64_t widest = 128;
  return static_cast<std::uint64_t>(detail::io::checked_bytes(file, tensor.name, tensor.sizes, widest) / widest);
}

/// The field that has the elements of a type, unless they are raw.
TensorField typed_field(ElementType type) {
  using enum ElementType;
  if (type == float32 || type == complex64) return TensorField::float_data;
  if (type == float64 || type == complex128) return TensorField::double_data;
  if (type == uint32 || type == uint64) return TensorField::uint64_data;
  return type == int64 ? TensorField::int64_data : TensorField::int32_data;
}

/// The bytes that one entry of that field stands for.
std::uint64_t typed_entry_bytes(ElementType type) {
  return typed_field(type) == TensorField::float_data
             ? sizeof(float)
             : static_cast<std::uint64_t>(std::clamp(stored_bits(type) / 8, 1, 8));
}

bool is_float_field(TensorField field) { return field == TensorField::float_data || field == TensorField::double_data; }

/// Gathers the entries of the typed field of the message in `range`, which must make `size` bytes.
detail::Memory read_typed_field(const detail::io::Source& file, ByteRange range, const TensorProto& tensor,
                                std::uint64_t size) {
  const TensorField field = typed_field(tensor.type);
  const std::uint64_t width = typed_entry_bytes(tensor.type);
  detail::Memory memory = detail::allocate_host(static_cast<std::int64_t>(size));
  std::span<std::byte> empty(memory.data(), size);
  const auto take = [&](std::uint64_t count) {
    if (count > empty.size()) fail_tensor(file, tensor.name, "it has more elements than its shape");
    return std::exchange(empty, empty.subspan(count)).first(count);
  };
  FieldStream stream(file, range);
  for (Message message(stream); message.next();) {
    if (message.tag() != static_cast<std::uint32_t>(field)) continue;
    if (is_float_field(field)) {
      const ByteRange numbers = message.fixed_numbers(width);
      stream.read(numbers.begin, take(numbers.size()));
      continue;
    }
    for (ByteRange numbers = message.varints(); numbers.size() > 0;) {
      std::uint64_t entry = stream.varint(numbers);
      if (tensor.type == ElementType::boolean) entry = entry != 0 ? 1 : 0;
      std::memcpy(take(width).data(), &entry, width);
    }
  }
  if (!empty.empty()) fail_tensor(file, tensor.name, "it has fewer elements than its shape");
  return memory;
}

ExternalRange external_range(const detail::io::Source& file, const TensorProto& tensor,
                             const std::map<std::string, std::string>& entries) {
  const auto number = [&](const char* key) {
    std::uint64_t value = 0;
    const auto entry = entries.find(key);
    if (entry == entries.end()) return value;
    const std::string& text = entry->second;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size())
      fail_tensor(file, tensor.name, "the {} of its external data is {}", key, detail::io::in_quotes(text));
    return value;
  };
  if (const std::uint64_t length = number("length"); length != 0 && length != tensor.stored_bytes) {
    fail_tensor(file, tensor.name, "its external data has {} bytes, and its shape takes {}", length,
                tensor.stored_bytes);
  }
  const auto location = entries.find("location");
  if (location == entries.end()) fail_tensor(file, tensor.name, "its external data has no location");
  return {location->second, number("offset"), tensor.stored_bytes};
}

/// Whether Kiln can hold the tensor. If not, its `read` is made to throw the reason.
bool admit_tensor(const detail::io::Source& file, TensorProto& tensor) {
  if (!holding_dtype(tensor.type)) {
    tensor.unsupported = fmt::format("tensor({})", to_string(tensor.type));
  } else if (std::ssize(tensor.sizes) > max_rank) {
    tensor.unsupported = fmt::format("a tensor of more than {} axes", max_rank);
  } else {
    return true;
  }
  tensor.read = [file, name = tensor.name, what = tensor.unsupported]() -> AnyTensor {
    fail_tensor(file, name, "Kiln does not support {}", what);
  };
  return false;
}

AnyTensor read_sparse_elements(const detail::io::Source& file, const TensorProto& values, const TensorProto& indices,
                               const Shape& shape) {
  std::vector<std::int64_t> positions = indices.read().to_vector<std::int64_t>();
  // An index is either a row-major position, or a row of coordinates.
  const Shape bounds = indices.sizes.size() == 1 ? Shape{element_count(shape)} : shape;
  const auto total = static_cast<std::size_t>(values.sizes[0]);
  auto next = positions.begin();
  for (std::size_t i = 0; i < total; ++i) {
    std::int64_t position = 0;
    for (const std::int64_t size : bounds) {
      const std::int64_t index = *next++;
      if (index < 0 || index >= size)
        fail_tensor(file, values.name, "its sparse index {} is outside its shape {}", index, shape);
      position = position * size + index;
    }
    positions[i] = position;
  }
  return scattered_tensor(values.read(), std::span(positions).first(total), shape);
}

}  // namespace

TensorReader::TensorReader(const detail::io::Source& file)
    : file_(file), external_(std::make_shared<ExternalData>(file.path())) {}

TensorProto TensorReader::dense(Message message) {
  const ByteRange whole = message.rest();
  TensorProto tensor;
  ByteRange raw;
  std::map<std::string, std::string> external;
  bool is_external = false;
  bool is_segment = false;
  while (message.next()) {
    switch (static_cast<TensorField>(std::min(message.tag(), 255U))) {
      case TensorField::dims:
        message.append_to(tensor.sizes);
        break;
      case TensorField::data_type:
        tensor.type = element_type(message.integer());
        break;
      case TensorField::segment:
        is_segment = true;
        break;
      case TensorField::name:
        tensor.name = message.text();
        break;
      case TensorField::raw_data:
        raw = message.bytes();
        break;
      case TensorField::external_data:
        external.insert(read_string_pair(message.message()));
        break;
      case TensorField::data_location:
        is_external = message.integer() == 1;
        break;
      default:
        break;
    }
  }
  const std::uint64_t count = checked_element_count(file_, tensor);
  const int bits = stored_bits(tensor.type);
  const auto bytes_at = [&](int stride) { return (count * static_cast<std::uint64_t>(stride) + 7) / 8; };
  tensor.stored_bytes = bytes_at(bits);
  if (!admit_tensor(file_, tensor)) return tensor;
  if (is_segment) fail_tensor(file_, tensor.name, "it is a segment of a tensor, which Kiln does not read");

  // Each of these closures has a copy of the tensor's description, in which `read` is still empty.
  if (is_external && count > 0) {
    const ExternalRange range = external_range(file_, tensor, external);
    locations_.insert(range.location);
    tensor.read = [data = external_, id = whole.begin, range, tensor, bits] {
      return decoded_tensor(data->bytes(id, tensor.name, range).copied(), bits, tensor.type, tensor.sizes);
    };
  } else if (raw.size() > 0) {
    if (raw.size() != tensor.stored_bytes)
      fail_tensor(file_, tensor.name, "it has {} bytes, and its shape takes {}", raw.size(), tensor.stored_bytes);
    tensor.read = [bytes = file_.part(raw.begin, raw.size(), "a tensor"), tensor, bits] {
      return decoded_tensor(bytes.copied(), bits, tensor.type, tensor.sizes);
    };
  } else {
    const int stride = bits == 6 ? 8 : bits;
    const std::uint64_t size = bytes_at(stride);
    // An entry takes at least one byte of the file.
    if (size / typed_entry_bytes(tensor.type) > whole.size())
      fail_tensor(file_, tensor.name, "it has fewer elements than its shape");
    tensor.read = [file = file_, whole, tensor, size, stride] {
      return decoded_tensor(read_typed_field(file, whole, tensor, size), stride, tensor.type, tensor.sizes);
    };
  }
  return tensor;
}

TensorProto TensorReader::sparse(Message message) {
  TensorProto values;
  TensorProto indices;
  std::vector<std::int64_t> sizes;
  while (message.next()) {
    if (message.tag() == 1) values = dense(message.message());
    if (message.tag() == 2) indices = dense(message.message());
    if (message.tag() == 3) message.append_to(sizes);
  }
  TensorProto tensor{.name = values.name,
                     .type = values.type,
                     .sizes = std::move(sizes),
                     .stored_bytes = values.stored_bytes + indices.stored_bytes};
  const std::uint64_t count = checked_element_count(file_, tensor);
  if (!admit_tensor(file_, tensor)) return tensor;

  const std::optional<DType> index_dtype = holding_dtype(indices.type);
  const bool has_coordinates = values.sizes.size() == 1 && !tensor.sizes.empty() &&
                               indices.sizes == std::vector<std::int64_t>{values.sizes[0], std::ssize(tensor.sizes)};
  if (values.sizes.size() != 1 || (indices.sizes != values.sizes && !has_coordinates) || !index_dtype ||
      kind_of(*index_dtype) != Int || index_dtype == DType::u64)
    fail_tensor(file_, tensor.name, "its sparse values and indices do not fit each other");

  const auto dense_bytes = count * static_cast<std::uint64_t>(detail::element_size(holding_dtype(tensor.type).value()));
  if (dense_bytes / max_sparse_ratio > values.stored_bytes) sparse_excess_ += dense_bytes;
  if (sparse_excess_ > spare_bytes) {
    fail_tensor(file_, tensor.name, "it is sparse, and its {} bytes would be over {} times those of its values",
                dense_bytes, max_sparse_ratio);
  }
  tensor.read = [file = file_, values, indices, shape = Shape(tensor.sizes)] {
    return read_sparse_elements(file, values, indices, shape);
  };
  return tensor;
}

}  // namespace kiln::onnx
