// What the families of element-wise operators have in common, with each other and with those that broadcast.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kiln/dtype_info.h"
#include "onnx/operators/precision.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {

/// The row of an operator that has no settings, and can be folded.
constexpr Operator elementwise_row(std::string_view type, std::int64_t since, Outputs (*run)(const Call&),
                                   std::string_view attributes = {}, std::string (*refusal)(const Node&) = nullptr) {
  return {.type = type,
          .since = since,
          .run = run,
          .attributes = attributes,
          .folding = Folding::always,
          .refusal = refusal};
}

/// Refuses a node if `Read` throws for its attributes.
template <auto Read>
std::string refusal_by(const Node& node) {
  Read(node.attributes);
  return {};
}

/// Refuses a node whose attribute, which is f32 by default, names a type that is no dtype of Kiln.
inline std::string refusal_of_type(const Node& node, std::string_view attribute) {
  const ElementType type = element_type(node.attributes.integer(attribute, 1));
  return holding_dtype(type) && !is_narrow(type) ? std::string() : "the type " + to_string(type);
}

/// `x` with axes of size 1 added at the end, so that it broadcasts from the first of `rank` axes.
inline AnyTensor unsqueezed_to_rank(AnyTensor x, std::int64_t rank) {
  while (x.rank() < rank) x = x.unsqueeze(-1);
  return x;
}

/// f16 and bf16 become f32, so that a formula of several steps is rounded to them only once. Integers stay.
inline AnyTensor widened_half(const AnyTensor& x) {
  return x.dtype() == DType::f16 || x.dtype() == DType::bf16 ? x.to(DType::f32) : x;
}

/// The value of an input that is a float of rank 0 on the CPU, and needs no gradient. As a number it is neither copied
/// to a device nor loaded for each element.
inline std::optional<double> float_scalar(const Call& c, std::size_t index) {
  const AnyTensor& x = c.value(index).tensor;
  if (!x.has_value() || x.rank() != 0 || x.kind() != Float || x.device() != Device::cpu() || x.requires_grad())
    return std::nullopt;
  return x.item<double>();
}

/// The input `index`, in the dtype of the scalar `other` if its own cannot hold that `number`. Masks are filled with
/// the lowest f32, which is -infinity in bf16 and f16, and a row of nothing else has no softmax.
inline AnyTensor operand_beside(const Call& c, std::size_t index, std::size_t other, double number) {
  constexpr double largest_f16 = 65504;
  const bool overflows = std::abs(number) > largest_f16 && std::isfinite(number) &&
                         std::abs(number) > finfo(result_dtype_for(c.tensor(index))).max;
  return overflows ? c[index].to(c.tensor(other).dtype()) : c[index];
}

/// Calls `function` with the inputs `first` and `first + 1`. Beside a float tensor with axes, a scalar is a number.
template <class Function>
AnyTensor with_operands(const Call& c, Function function, std::size_t first = 0) {
  const auto takes_number = [&](std::size_t index) {
    const AnyTensor& x = c.value(index).tensor;
    return x.has_value() && x.rank() > 0 && x.kind() == Float;
  };
  if (takes_number(first)) {
    if (const std::optional<double> b = float_scalar(c, first + 1))
      return function(operand_beside(c, first, first + 1, *b), *b);
  } else if (takes_number(first + 1)) {
    if (const std::optional<double> a = float_scalar(c, first))
      return function(*a, operand_beside(c, first + 1, first, *a));
  }
  return function(c[first], c[first + 1]);
}

/// An operator that is a function object such as `std::plus<>`.
template <class Function>
Outputs run_binary(const Call& c) {
  return with_operands(c, Function{});
}

}  // namespace kiln::onnx
