#include "onnx/format/messages.h"

#include <algorithm>

#include "core/fail.h"
#include "kiln/native.h"

namespace kiln::onnx {
namespace {

template <class T>
TensorProto tensor_of_numbers(std::vector<T> elements, std::vector<std::int64_t> sizes) {
  TensorProto tensor{.type = std::is_same_v<T, float> ? ElementType::float32 : ElementType::int64,
                     .sizes = std::move(sizes),
                     .stored_bytes = elements.size() * sizeof(T)};
  tensor.read = [elements = std::move(elements), shape = Shape(tensor.sizes)] {
    AnyTensor x = detail::uninitialized(shape, dtype_of<T>);
    std::ranges::copy(elements, x.buffer<T>().begin());
    return x;
  };
  return tensor;
}

TensorProto tensor_of_strings(std::vector<std::int64_t> sizes) {
  return {.type = ElementType::string,
          .sizes = std::move(sizes),
          .unsupported = "tensor(string)",
          .read = []() -> AnyTensor { detail::fail<FileError>("load: Kiln does not support tensor(string)"); }};
}

}  // namespace

std::optional<TensorProto> tensor_of_list(const AttributeProto& attribute) {
  return std::visit(
      []<class T>(const T& value) -> std::optional<TensorProto> {
        if constexpr (std::is_arithmetic_v<T>) {
          return tensor_of_numbers(std::vector<T>{value}, {});
        } else if constexpr (detail::OneOf<T, std::vector<std::int64_t>, std::vector<float>>) {
          return tensor_of_numbers(value, {std::ssize(value)});
        } else if constexpr (std::is_same_v<T, std::string>) {
          return tensor_of_strings({});
        } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
          return tensor_of_strings({std::ssize(value)});
        } else {
          return {};
        }
      },
      attribute.value);
}

}  // namespace kiln::onnx
