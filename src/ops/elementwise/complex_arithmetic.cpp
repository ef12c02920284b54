// The element-wise operations on complex operands, and their gradients.
//
// The gradient of w = f(z) is g conj(f'(z)), which for these functions is g f'(conj(z)). So most of them share the rule
// of their row in op_table.def, and give it conjugates.
#include "ops/elementwise/complex_arithmetic.h"

#include <cmath>
#include <cstdlib>

#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "kiln/dtype_info.h"
#include "ops/complex/parts.h"
#include "ops/elementwise/complex_functions.h"
#include "ops/elementwise/derivatives.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// `operand` in the precision of the complex `dtype`. A real one stays real, and a number becomes a tensor.
AnyTensor in_precision_of(const Operand& operand, DType dtype, Device device) {
  const Kind kind = operand.tensor != nullptr ? operand.tensor->kind() : operand.scalar.kind();
  const DType target = kind == Complex ? dtype : real_dtype(dtype);
  return operand.tensor != nullptr ? in_dtype(*operand.tensor, target) : fusion::converted(operand, {}, target, device);
}

/// A real `x` has zeros as its imaginary parts.
ComplexParts parts_of(const AnyTensor& x) {
  if (x.kind() != Complex) return {x, fusion::converted(0, {}, x.dtype(), x.device())};
  return {complex_part(x, 0), complex_part(x, 1)};
}

AnyTensor from_parts(const ComplexParts& z) { return detail::make_complex(z.re, z.im); }

/// `i conj(z)`.
AnyTensor with_parts_swapped(const AnyTensor& z) {
  return detail::make_complex(complex_part(z, 1), complex_part(z, 0));
}

/// `x` with the largest finite values in place of its infinities.
AnyTensor held_finite(const AnyTensor& x) {
  const double most = finfo(x.dtype()).max;
  return minimum(maximum(x, -most), most);
}

/// `z / |z|`, and 0 at the origin. It is not holomorphic, and its steps give its gradient.
AnyTensor complex_sign(const AnyTensor& z) {
  const ComplexParts finite = {held_finite(complex_part(z, 0)), held_finite(complex_part(z, 1))};
  const AnyTensor scale = scale_into_range(finite);
  const AnyTensor is_zero = z == 0;
  const AnyTensor x = where(is_zero, 0, finite.re) * scale;
  const AnyTensor y = where(is_zero, 0, finite.im) * scale;
  const AnyTensor radius = where(is_zero, 1, hypot(x, y));
  return detail::make_complex(x / radius, y / radius);
}

/// Where tanh has levelled off, `1 - tanh(z)^2` cancels, and `4 e / (1 + e)^2` for `e = exp(-2 |z|)` takes its place.
AnyTensor complex_tanh_slope(const AnyTensor& z) {
  const AnyTensor x = unrecorded([&] { return detail::real(z); });
  const AnyTensor is_level = abs(x) > 1;
  const AnyTensor e = exp(where(is_level, where(x < 0, -z, z), 1) * -2);
  return where(is_level, e * 4 / square(1 + e), 1 - square(tanh(z)));
}

/// The reciprocal of the slope of asin. Subtracting a number keeps the sign of a zero imaginary part, as adding does
/// not.
AnyTensor root_of_one_minus_square(const AnyTensor& z) { return sqrt(-(z - 1)) * sqrt(z - -1); }

/// `g f'(z)` for the functions whose real formula is wrong or inaccurate off the real axis. No value for the others.
AnyTensor special_gradient(Op op, const AnyTensor& g, const AnyTensor& z) {
  switch (op) {
    case Op::tanh:
      return g * complex_tanh_slope(z);
    case Op::tan:
      return g * detail::conj(complex_tanh_slope(with_parts_swapped(z)));
    case Op::asin:
      return g / root_of_one_minus_square(z);
    case Op::acos:
      return -g / root_of_one_minus_square(z);
    case Op::asinh:
      return g / detail::conj(root_of_one_minus_square(with_parts_swapped(z)));
    case Op::acosh:
      return g / (sqrt(z - 1) * sqrt(z - -1));
    case Op::atan:
      return g / (z + std::complex<double>(0, 1)) / (z - std::complex<double>(0, 1));
    default:
      return {};
  }
}

/// Where the slope is 0, the power or logarithm in it is kept finite.
AnyTensor power_gradient(const Backward& step, const AnyTensor& base, const AnyTensor& exponent) {
  const AnyTensor is_zero = base == 0;
  if (step.input == 0) return step.gradient * exponent * pow(base, where(is_zero & (exponent == 0), 0, exponent - 1));
  const AnyTensor is_flat = is_zero & (detail::real(exponent) >= 0);
  return step.gradient * pow(base, exponent) * log(where(is_flat, 1, base));
}

/// Tracks `result`. `b` has no value for a unary operation.
AnyTensor recorded_by_conjugates(Op op, AnyTensor result, const AnyTensor& a, const AnyTensor& b) {
  const AnyTensor* second = b.has_value() ? &b : nullptr;
  if (!is_tracked(a) && !is_tracked(second)) return result;
  const auto& [of_a, of_b] = derivatives_of(op);
  int needs = (is_tracked(a) ? of_a.needs : 0) | (is_tracked(second) ? of_b.needs : 0);
  if (op == Op::tan) needs = Derivative::a;
  if (op == Op::pow) needs = Derivative::a | Derivative::b;
  auto rule = [op, left = (needs & Derivative::a) != 0 ? saved(a) : AnyTensor(),
               right = (needs & Derivative::b) != 0 ? saved(b) : AnyTensor()](const Backward& step) {
    const auto conjugate = [](const AnyTensor& x) { return x.has_value() ? detail::conj(x) : x; };
    if (op == Op::pow) return power_gradient(step, conjugate(left), conjugate(right));
    const AnyTensor z = conjugate(left);
    if (AnyTensor gradient = special_gradient(op, step.gradient, z); gradient.has_value()) return gradient;
    const Derivative& derivative = derivatives_of(op)[static_cast<std::size_t>(step.input)];
    return derivative.rule(step.gradient, z, conjugate(right), conjugate(step.result));
  };
  const Keeps keeps = (needs & Derivative::result) != 0 ? Keeps::result : Keeps::captures;
  return record(std::move(result), {&a, second}, keeps, std::move(rule));
}

/// By repeated squaring. The count is positive.
AnyTensor multiplied_by_itself(const AnyTensor& z, int count) {
  if (count == 1) return z.clone();
  const AnyTensor even = square(multiplied_by_itself(z, count / 2));
  return count % 2 == 0 ? even : even * z;
}

/// A power by multiplications or a root, which are exact where a logarithm is not. No value for another exponent.
AnyTensor simple_complex_power(const AnyTensor& z, const Scalar& exponent) {
  const auto power = exponent.as<double>();
  if (exponent.imag().as<double>() != 0) return {};
  if (std::abs(power) == 0.5) return power > 0 ? sqrt(z) : rsqrt(z);
  if (power == 0 || power != std::round(power) || std::abs(power) > 100) return {};
  return multiplied_by_itself(power > 0 ? z : 1 / z, std::abs(static_cast<int>(power)));
}

AnyTensor general_power(const AnyTensor& base, const AnyTensor& exponent) {
  const AnyTensor vanishes = (base == 0) & (detail::real(exponent) > 0);
  return where(exponent == 0, 1, where(vanishes, 0, exp(exponent * log(base))));
}

/// The untracked result. At least one operand is complex. A real factor or divisor is not made complex, so that an
/// infinity in one part does not spoil the other.
AnyTensor complex_value(Op op, const AnyTensor& a, const AnyTensor& b) {
  const NoGrad untracked;
  if (op == Op::pow) return general_power(a, b);
  const auto [p, q] = parts_of(a);
  const auto [r, s] = parts_of(b);
  if (op == Op::equal) return (p == r) & (q == s);
  if (op == Op::not_equal) return (p != r) | (q != s);
  if (op == Op::add || op == Op::subtract) return from_parts({binary(op, p, r), binary(op, q, s)});
  if (b.kind() != Complex) return from_parts({binary(op, p, r), binary(op, q, r)});
  if (op == Op::divide) return from_parts(complex_quotient({p, q}, {r, s}));
  return from_parts(a.kind() != Complex ? ComplexParts{p * r, p * s} : ComplexParts{p * r - q * s, p * s + q * r});
}

}  // namespace

AnyTensor complex_unary(Op op, const AnyTensor& z) {
  if (op == Op::abs) return hypot(complex_part(z, 0), complex_part(z, 1));
  if (op == Op::sign) return complex_sign(z);
  return recorded_by_conjugates(op, unrecorded([&] { return from_parts(complex_function(op, parts_of(z))); }), z, {});
}

AnyTensor complex_binary(Op op, const Operand& a, const Operand& b, DType dtype) {
  const Device device = (a.tensor != nullptr ? a : b).tensor->device();
  AnyTensor left = in_precision_of(a, dtype, device);
  if (op == Op::pow) left = in_dtype(left, dtype);
  if (op == Op::pow && b.tensor == nullptr) {
    if (AnyTensor power = simple_complex_power(left, b.scalar); power.has_value()) return power;
  }
  const AnyTensor right = in_precision_of(b, dtype, device);
  AnyTensor result = complex_value(op, left, right);
  return result.kind() == Complex ? recorded_by_conjugates(op, std::move(result), left, right) : result;
}

}  // namespace kiln::detail
