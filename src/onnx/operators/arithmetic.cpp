// Element-wise arithmetic.
#include "kiln/arithmetic.h"

#include <cmath>
#include <functional>

#include "kiln/comparison.h"
#include "kiln/dtype_info.h"
#include "kiln/trigonometry.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

/// Whether an input is one number that is not negative and can be read at once, as the size of an axis is.
bool is_host_size(const AnyTensor& x) {
  return x.dtype() == DType::i64 && x.size() == 1 && x.device() == Device::cpu() && x.item<std::int64_t>() >= 0;
}

// Kiln rounds a quotient of integers down, and ONNX rounds it towards zero.
Outputs run_div(const Call& c) {
  if (c.tensor(0).kind() != Int) return run_binary<std::divides<>>(c);
  if (is_host_size(c.tensor(0)) && is_host_size(c.tensor(1))) return c.tensor(0) / c.tensor(1);
  const AnyTensor a = c[0];
  const AnyTensor b = c[1];
  const AnyTensor floored = a / b;
  return where((floored < 0) & (floored * b != a), floored + 1, floored);
}

Outputs run_mod(const Call& c) { return c.attributes.flag("fmod") ? fmod(c[0], c[1]) : c[0] % c[1]; }

/// The power in i64. A whole exponent never goes through floats, which could fall just short of the right integer.
AnyTensor integer_power(const AnyTensor& base, const AnyTensor& exponent) {
  AnyTensor whole = pow(base.to(DType::i64), exponent.to(DType::i64));
  if (exponent.kind() == Int) return whole;
  return where(exponent == floor(exponent), whole, pow(base.to(DType::f64), exponent.to(DType::f64)).to(DType::i64));
}

// Kiln turns the common powers into products and roots, but only if the exponent is a number.
Outputs run_pow(const Call& c) {
  const AnyTensor base = c[0];
  const DType dtype = result_dtype_for(base);
  if (base.kind() == Int) return with_dtype(integer_power(base, c[1]), dtype);
  const AnyTensor& stored = c.tensor(1);
  if (stored.size() == 1 && stored.rank() <= base.rank() && stored.device() == Device::cpu() &&
      !stored.requires_grad()) {
    // Beyond this, f32 cannot tell an odd exponent from an even one.
    if (const auto number = stored.item<double>(); std::abs(number) <= 0x1p24)
      return with_dtype(pow(widened_half(base), number), dtype);
  }
  const AnyTensor exponent = c[1];
  return with_dtype(pow(base, exponent.kind() == Int ? exponent.to(DType::f64) : exponent), dtype);
}

// Kiln's sign of NaN is 0.
Outputs run_sign(const Call& c) {
  const AnyTensor x = c[0];
  return x.kind() == Float ? where(is_nan(x), x, sign(x)) : sign(x);
}

template <class Function>
AnyTensor combined_inputs(const Call& c, Function function) {
  if (c.input_count() < 2) return c[0];
  AnyTensor result = with_operands(c, function);
  for (const AnyTensor& x : c.tensors(2)) result = function(result, x);
  return result;
}

Outputs run_min(const Call& c) {
  return combined_inputs(c, [](const auto& a, const auto& b) { return minimum(a, b); });
}

Outputs run_max(const Call& c) {
  return combined_inputs(c, [](const auto& a, const auto& b) { return maximum(a, b); });
}

template <bool IsMean>
Outputs run_sum_or_mean(const Call& c) {
  const AnyTensor first = c[0];
  AnyTensor total = widened_half(first);
  DType dtype = result_dtype_for(first);
  for (const AnyTensor& x : c.tensors(1)) {
    total = total + x;
    dtype = result_type(dtype, result_dtype_for(x));
  }
  return with_dtype(IsMean ? total / static_cast<double>(c.input_count()) : total, dtype);
}

// A bound that is left out is the end of the finite range, so it does clip an infinity.
Outputs run_clip(const Call& c) {
  AnyTensor x = c[0];
  const bool is_float = x.kind() == Float;
  const auto bound = [&](std::size_t index) { return c[index].reshape(Shape()); };
  const auto number = [&](std::size_t index, std::string_view name, double otherwise) -> std::optional<double> {
    if (c.has(index)) return float_scalar(c, index);
    return c.attributes.has(name) ? c.attributes.number(name) : otherwise;
  };
  if (is_float) {
    const FloatInfo range = finfo(result_dtype_for(x));
    const std::optional<double> low = number(1, "min", range.min);
    const std::optional<double> high = number(2, "max", range.max);
    if (low && high) return clamp(x, *low, *high);
    x = low ? clamp(x, *low) : maximum(x, bound(1));
    return high ? clamp(x, {}, *high) : minimum(x, bound(2));
  }
  if (c.opset() < 11) fail<TypeError>("before opset 11 it takes only floats, and not {}", x.dtype());
  if (c.has(1)) x = maximum(x, bound(1));
  return c.has(2) ? minimum(x, bound(2)) : x;
}

}  // namespace

Family arithmetic_operators() {
  static constexpr Operator rows[] = {
      elementwise_row("Add", 7, run_binary<std::plus<>>),
      elementwise_row("Sub", 7, run_binary<std::minus<>>),
      elementwise_row("Mul", 7, run_binary<std::multiplies<>>),
      elementwise_row("Div", 7, run_div),
      elementwise_row("Mod", 10, run_mod, "fmod"),
      elementwise_row("Pow", 7, run_pow),
      elementwise_row("Min", 6, run_min),
      elementwise_row("Max", 6, run_max),
      elementwise_row("Sum", 6, run_sum_or_mean<false>),
      elementwise_row("Mean", 6, run_sum_or_mean<true>),
      elementwise_row("Clip", 6, run_clip, "min max"),
      elementwise_row("Clip", 11, run_clip),
      elementwise_row("Sign", 9, run_sign),
      elementwise_row("Neg", 6, [](const Call& c) -> Outputs { return -c[0]; }),
      elementwise_row("Abs", 6, [](const Call& c) -> Outputs { return abs(c[0]); }),
      elementwise_row("Sqrt", 6, [](const Call& c) -> Outputs { return sqrt(c[0]); }),
      elementwise_row("Reciprocal", 6, [](const Call& c) -> Outputs { return reciprocal(c[0]); }),
      elementwise_row("Exp", 6, [](const Call& c) -> Outputs { return exp(c[0]); }),
      elementwise_row("Expm1", 29, [](const Call& c) -> Outputs { return expm1(c[0]); }),
      elementwise_row("Log", 6, [](const Call& c) -> Outputs { return log(c[0]); }),
      elementwise_row("Log1p", 29, [](const Call& c) -> Outputs { return log1p(c[0]); }),
      elementwise_row("Erf", 9, [](const Call& c) -> Outputs { return erf(c[0]); }),
      elementwise_row("Floor", 6, [](const Call& c) -> Outputs { return floor(c[0]); }),
      elementwise_row("Ceil", 6, [](const Call& c) -> Outputs { return ceil(c[0]); }),
      elementwise_row("Round", 11, [](const Call& c) -> Outputs { return round(c[0]); }),
      elementwise_row("Sin", 7, [](const Call& c) -> Outputs { return sin(c[0]); }),
      elementwise_row("Cos", 7, [](const Call& c) -> Outputs { return cos(c[0]); }),
      elementwise_row("Tan", 7, [](const Call& c) -> Outputs { return tan(c[0]); }),
      elementwise_row("Asin", 7, [](const Call& c) -> Outputs { return asin(c[0]); }),
      elementwise_row("Acos", 7, [](const Call& c) -> Outputs { return acos(c[0]); }),
      elementwise_row("Atan", 7, [](const Call& c) -> Outputs { return atan(c[0]); }),
      elementwise_row("Sinh", 9, [](const Call& c) -> Outputs { return sinh(c[0]); }),
      elementwise_row("Cosh", 9, [](const Call& c) -> Outputs { return cosh(c[0]); }),
      elementwise_row("Tanh", 6, [](const Call& c) -> Outputs { return tanh(c[0]); }),
      elementwise_row("Asinh", 9, [](const Call& c) -> Outputs { return asinh(c[0]); }),
      elementwise_row("Acosh", 9, [](const Call& c) -> Outputs { return acosh(c[0]); }),
      elementwise_row("Atanh", 9, [](const Call& c) -> Outputs { return atanh(c[0]); }),
  };
  return rows;
}

}  // namespace kiln::onnx
