#include "onnx/format/value_info.h"

#include "io/common/errors.h"

namespace kiln::onnx {
namespace {

std::vector<OnnxSize> read_declared_sizes(Message message) {
  std::vector<OnnxSize> sizes;
  while (message.next()) {
    if (message.tag() != 1) continue;
    OnnxSize& size = sizes.emplace_back();
    for (Message axis = message.message(); axis.next();) {
      if (axis.tag() == 1) size.value = axis.integer();
      if (axis.tag() == 2) size.name = axis.text();
    }
    if (size.value && *size.value < 0) size.value.reset();  // Some exporters write -1 for a size that is open.
  }
  return sizes;
}

std::string read_tensor_type(Message message, ValueInfoProto& value) {
  std::int64_t number = 0;
  while (message.next()) {
    if (message.tag() == 1) number = message.integer();
    if (message.tag() == 2) value.info.shape = read_declared_sizes(message.message());
  }
  value.type = element_type(number);
  value.info.dtype = holding_dtype(value.type);
  if (!value.info.dtype && number != 0) value.is_supported = false;
  const bool is_unknown = number != 0 && value.type == ElementType::undefined;
  return is_unknown ? fmt::format("tensor(type {})", number) : fmt::format("tensor({})", to_string(value.type));
}

/// Fills in `value`, and returns the name of the type.
std::string read_nested_type(Message message, ValueInfoProto& value, const std::string& path, int depth) {
  if (depth > max_nesting) detail::io::fail_load(path, "its types are nested more than {} deep", max_nesting);
  while (message.next()) {
    const std::uint32_t tag = message.tag();
    if (tag == 1) return read_tensor_type(message.message(), value);
    if (tag == 4 || tag == 9) {
      if (value.info.is_sequence) value.is_supported = false;
      (tag == 4 ? value.info.is_sequence : value.info.is_optional) = true;
      std::string element = "undefined";
      for (Message wrapper = message.message(); wrapper.next();) {
        if (wrapper.tag() == 1) element = read_nested_type(wrapper.message(), value, path, depth + 1);
      }
      return fmt::format("{}({})", tag == 4 ? "seq" : "optional", element);
    }
    if (tag == 5 || tag == 7 || tag == 8) {
      value.is_supported = false;
      return tag == 5 ? "map" : tag == 7 ? "opaque" : "sparse_tensor";
    }
  }
  return "undefined";
}

}  // namespace

ValueInfoProto read_value_type(Message message, const std::string& path) {
  ValueInfoProto value;
  value.info.stored_type = read_nested_type(message, value, path, 0);
  if (!value.is_supported) value.info.dtype.reset();
  return value;
}

ValueInfoProto read_value_info(Message message, const std::string& path) {
  ValueInfoProto value{.info = {.stored_type = "undefined"}};
  std::string name;
  while (message.next()) {
    if (message.tag() == 1) name = message.text();
    if (message.tag() == 2) value = read_value_type(message.message(), path);
  }
  value.info.name = std::move(name);
  return value;
}

}  // namespace kiln::onnx
