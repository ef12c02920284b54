#include "onnx/format/tensors.h"

#include <charconv>
#include <filesystem>

#include "io/common/entry.h"
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "onnx/format/fields.h"

namespace kiln::onnx {
namespace {

namespace io = detail::io;

struct Storage {
  std::optional<io::Source> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<std::int64_t> integers;
  std::map<std::string, std::string> external;
  bool is_external = false;
};

std::optional<io::Float8> float8_of(ElementType type) {
  switch (type) {
    case ElementType::float8e4m3fn:
      return io::Float8::e4m3fn;
    case ElementType::float8e4m3fnuz:
      return io::Float8::e4m3fnuz;
    case ElementType::float8e5m2:
      return io::Float8::e5m2;
    case ElementType::float8e5m2fnuz:
      return io::Float8::e5m2fnuz;
    case ElementType::float8e8m0:
      return io::Float8::e8m0fnu;
    default:
      return {};
  }
}

io::Source external_bytes(const io::Source& file, const std::string& name, Storage& storage, std::uint64_t size) {
  const std::filesystem::path location = std::filesystem::path(storage.external["location"]).lexically_normal();
  if (location.empty() || location.is_absolute() || *location.begin() == "..")
    io::fail_load(file.path(), "tensor {}: its data must be inside the model's folder", io::in_quotes(name));
  std::uint64_t offset = 0;
  const std::string& text = storage.external["offset"];
  std::from_chars(text.data(), text.data() + text.size(), offset);
  return io::Source::open(std::filesystem::path(file.path()).parent_path() / location, {})
      .part(offset, size, "a tensor");
}

/// The elements as `raw_data` would hold them.
io::Source stored_bytes(const io::Source& file, const TensorProto& tensor, Storage& storage, std::uint64_t size) {
  if (storage.is_external) return external_bytes(file, tensor.name, storage, size);
  if (storage.raw) return *storage.raw;
  if (!storage.floats.empty()) return io::Source::copy_of(std::as_bytes(std::span(storage.floats)), file.path());
  if (!storage.doubles.empty()) return io::Source::copy_of(std::as_bytes(std::span(storage.doubles)), file.path());
  const auto width = static_cast<std::size_t>(std::clamp(stored_bits(tensor.type) / 8, 1, 8));
  std::string bytes;
  for (const std::int64_t& integer : storage.integers) bytes.append(reinterpret_cast<const char*>(&integer), width);
  return io::Source::copy_of(io::bytes_of(bytes), file.path());
}

/// Integers of 2 or 4 bits fill a byte from its lowest bit.
AnyTensor unpacked(const AnyTensor& bytes, int bits, DType dtype, const Shape& shape) {
  const AnyTensor shifts = arange(0, 8, bits, {.dtype = DType::u8, .device = Device::cpu()});
  AnyTensor codes = ((bytes.unsqueeze(1) >> shifts) & ((1 << bits) - 1)).to(dtype);
  if (dtype == DType::i8) codes = (codes ^ (1 << (bits - 1))) - (1 << (bits - 1));
  return codes.flatten().narrow(0, 0, element_count(shape)).reshape(shape).clone().eval();
}

AnyTensor read_elements(const io::Source& file, const TensorProto& tensor, Storage storage) {
  const std::optional<DType> dtype = holding_dtype(tensor.type);
  if (!dtype)
    io::fail_load(file.path(), "tensor {}: Kiln has no dtype for {}", io::in_quotes(tensor.name), tensor.type);
  if (std::ssize(tensor.sizes) > max_rank)
    io::fail_load(file.path(), "tensor {}: it has more than {} axes", io::in_quotes(tensor.name), max_rank);
  const int bits = stored_bits(tensor.type);
  const auto size = (static_cast<std::uint64_t>(io::checked_bytes(file, tensor.name, tensor.sizes, bits)) + 7) / 8;
  const io::Source bytes = stored_bytes(file, tensor, storage, size);
  if (bytes.size() != size) {
    io::fail_load(file.path(), "tensor {}: it has {} bytes, and its shape takes {}", io::in_quotes(tensor.name),
                  bytes.size(), size);
  }
  const io::Source own = bytes.with_memory(std::make_shared<detail::Memory>(bytes.copied()));
  const Shape shape = tensor.sizes;
  if (bits < 8)
    return unpacked(io::stored_tensor(own, tensor.name, detail::row_major({size}), DType::u8), bits, *dtype, shape);
  return io::stored_tensor(own, tensor.name, detail::row_major(shape), *dtype, {.float8 = float8_of(tensor.type)});
}

}  // namespace

TensorProto read_tensor(Message message, const io::Source& file) {
  TensorProto tensor;
  Storage storage;
  while (message.next()) {
    switch (message.tag()) {
      case 1:
        append_field(message, tensor.sizes);
        break;
      case 2:
        tensor.type = element_type(integer_field(message));
        break;
      case 4:
        append_field(message, storage.floats);
        break;
      case 5:
      case 7:
      case 11:
        append_field(message, storage.integers);
        break;
      case 8:
        tensor.name = string_field(message);
        break;
      case 9: {
        const protozero::data_view raw = expect(message, Wire::length_delimited).get_view();
        const auto offset = static_cast<std::uint64_t>(raw.data() - io::as_text(file.bytes()).data());
        storage.raw = file.part(offset, raw.size(), "a tensor");
        break;
      }
      case 10:
        append_field(message, storage.doubles);
        break;
      case 13: {
        std::string entry[2];
        for (Message pair = message_field(message); pair.next();) entry[pair.tag() == 2] = string_field(pair);
        storage.external[entry[0]] = entry[1];
        break;
      }
      case 14:
        storage.is_external = integer_field(message) == 1;
        break;
      default:
        message.skip();
    }
  }
  tensor.read = [file, tensor, storage = std::move(storage)] { return read_elements(file, tensor, storage); };
  return tensor;
}

}  // namespace kiln::onnx
