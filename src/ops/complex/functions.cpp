// Each formula avoids cancellation, keeps its steps in range, and carries the sign of a zero to the side of a branch
// cut. The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987).
#include "ops/complex/functions.h"

#include <limits>
#include <numbers>

#include "fusion/fusion.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace complex_formulas {
namespace {

using std::numbers::ln2;

/// Squares of numbers up to this, and down to its reciprocal, are in the range of f32.
constexpr double huge = 0x1p60;

/// `where` for two numbers, in the dtype of `model`.
AnyTensor choice(const AnyTensor& condition, double a, double b, const AnyTensor& model) {
  return where(condition, fusion::converted(a, {}, model.dtype(), model.device()), b);
}

/// `x`, negated where `sign` is negative or is -0.
AnyTensor times_sign_of(const AnyTensor& x, const AnyTensor& sign) { return where(sign + 1 / sign < 0, -x, x); }

AnyTensor larger_part(const ComplexParts& z) { return maximum(abs(z.re), abs(z.im)); }

/// `i conj(z)`. With it on both sides, sinh becomes sin, tanh becomes tan, and so on.
ComplexParts swapped(const ComplexParts& z) { return {z.im, z.re}; }

/// Writes e^x as e^reduced times three equal factors, which are 1 unless e^x is close to overflow. A sine or cosine
/// can then bring the product back into range, and a zero never meets an infinity.
class Growth {
 public:
  explicit Growth(const AnyTensor& x) {
    const double limit = x.dtype() == DType::f64 ? 700 : 80;
    is_large_ = x > limit;
    reduced_ = where(is_large_, minimum(x * 0.25, limit), x);
  }

  const AnyTensor& reduced() const { return reduced_; }

  /// `z`, which was computed from the reduced exponent, at its full size. `power` is e^reduced.
  ComplexParts restore(const ComplexParts& z, const AnyTensor& power) const {
    const AnyTensor factor = where(is_large_, power, 1);
    return {z.re * factor * factor * factor, z.im * factor * factor * factor};
  }

 private:
  AnyTensor is_large_;
  AnyTensor reduced_;
};

ComplexParts exponential(const ComplexParts& z) {
  const Growth growth(z.re);
  const AnyTensor power = exp(growth.reduced());
  return growth.restore({power * cos(z.im), power * sin(z.im)}, power);
}

ComplexParts exponential_minus_one(const ComplexParts& z) {
  const auto [re, im] = exponential(z);
  return {where(z.re < 1, expm1(z.re) * cos(z.im) - 2 * square(sin(z.im * 0.5)), re - 1), im};
}

/// `cosh(z)` if `is_even`, else `sinh(z)`.
ComplexParts hyperbolic(const ComplexParts& z, bool is_even) {
  const Growth growth(abs(z.re));
  const AnyTensor even = cosh(growth.reduced());
  const AnyTensor odd = times_sign_of(sinh(growth.reduced()), z.re);
  return growth.restore({(is_even ? even : odd) * cos(z.im), (is_even ? odd : even) * sin(z.im)}, even * 2);
}

/// (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), with both divided by cosh^2 x.
ComplexParts hyperbolic_tangent(const ComplexParts& z) {
  const AnyTensor level = tanh(z.re);
  const AnyTensor cosine = cos(z.im);
  const AnyTensor damped = square(1 / cosh(z.re)) * cosine;
  const AnyTensor divisor = square(level) + damped * cosine;
  return {level / divisor, sin(z.im) * damped / divisor};
}

ComplexParts square_root(const ComplexParts& z) {
  const AnyTensor scale = scale_into_range(z);
  const AnyTensor x = abs(z.re) * scale;
  const AnyTensor y = abs(z.im);
  const AnyTensor is_endless = y == std::numeric_limits<double>::infinity();
  const AnyTensor larger = where(is_endless, y, sqrt((x + hypot(x, y * scale)) * 0.5) / sqrt(scale));
  const AnyTensor smaller = y / where(is_endless | (larger == 0), 1, larger * 2);
  const AnyTensor is_left = z.re < 0;
  return {where(is_left, smaller, larger), times_sign_of(where(is_left, larger, smaller), z.im)};
}

AnyTensor log_of_radius(const ComplexParts& z) {
  const AnyTensor scale = scale_into_range(z);
  return log(hypot(z.re * scale, z.im * scale)) - where(scale > 1, 64 * ln2, choice(scale < 1, -2 * ln2, 0, scale));
}

/// `|z + shift|^2 - 1` near the unit circle. Each part is split at a fixed binary place, so that the products are exact
/// and the large ones cancel exactly.
AnyTensor excess_over_unit_circle(const ComplexParts& z, double shift) {
  const double grid = z.re.dtype() == DType::f64 ? 0x1p25 : 0x1p11;
  const auto high_digits = [&](const AnyTensor& part) { return round(part * grid) * (1 / grid); };
  const AnyTensor unshifted = high_digits(z.re);
  const ComplexParts high = {unshifted + shift, high_digits(z.im)};
  const ComplexParts low = {z.re - unshifted, z.im - high.im};
  return square(high.re) + square(high.im) - 1 + high.re * low.re * 2 + high.im * low.im * 2 + square(low.re) +
         square(low.im);
}

/// `log(z + shift)`, for a shift of 0 or 1.
ComplexParts logarithm(const ComplexParts& z, double shift) {
  const AnyTensor x = shift == 0 ? z.re : z.re + shift;
  const AnyTensor far = log_of_radius({x, z.im});
  return {where(abs(far) < 0.35, log1p(excess_over_unit_circle(z, shift)) * 0.5, far), atan2(z.im, x)};
}

ComplexParts scaled_by(const ComplexParts& z, double factor) { return {z.re * factor, z.im * factor}; }

/// `acos(z)` if `is_cosine`, else `asin(z)`. Far from the origin they are a logarithm.
ComplexParts inverse_sine(const ComplexParts& z, bool is_cosine) {
  const AnyTensor y = abs(z.im);
  const ComplexParts below = square_root({1 - z.re, -y});
  const ComplexParts above = square_root({1 + z.re, y});
  const AnyTensor is_far = (abs(z.re) > huge) | (y > huge);
  const AnyTensor height =
      times_sign_of(where(is_far, log_of_radius(z) + ln2, asinh(below.re * above.im - below.im * above.re)), z.im);
  if (!is_cosine) return {atan2(z.re, where(is_far, y, below.re * above.re - below.im * above.im)), height};
  return {where(is_far, atan2(y, z.re), atan2(below.re, above.re) * 2), -height};
}

ComplexParts inverse_hyperbolic_cosine(const ComplexParts& z) {
  const auto [turn, height] = inverse_sine(z, true);
  return {abs(height), times_sign_of(turn, z.im)};
}

ComplexParts inverse_hyperbolic_tangent(const ComplexParts& z) {
  const AnyTensor x = held_finite(abs(z.re));
  const AnyTensor y = minimum(maximum(z.im, -huge), huge);
  const AnyTensor distance = hypot(1 - x, z.im);
  const AnyTensor re =
      where(distance < 1 / huge, (ln2 - log(distance)) * 0.5, log1p(x / distance * 4 / distance) * 0.25);
  return {times_sign_of(re, z.re), atan2(y * 2, (1 - x) * (1 + x) - square(y)) * 0.5};
}

ComplexParts value_of(Op op, const ComplexParts& z) {
  switch (op) {
    case Op::negate:
    case Op::round:
      return {unary(op, z.re), unary(op, z.im)};
    case Op::square:
      return {square(z.re) - square(z.im), z.re * z.im * 2};
    case Op::sqrt:
      return square_root(z);
    case Op::exp:
      return exponential(z);
    case Op::expm1:
      return exponential_minus_one(z);
    case Op::log:
      return logarithm(z, 0);
    case Op::log1p:
      return logarithm(z, 1);
    case Op::log2:
      return scaled_by(logarithm(z, 0), std::numbers::log2e);
    case Op::log10:
      return scaled_by(logarithm(z, 0), std::numbers::log10e);
    case Op::sinh:
    case Op::cosh:
      return hyperbolic(z, op == Op::cosh);
    case Op::tanh:
      return hyperbolic_tangent(z);
    case Op::sin:
      return swapped(hyperbolic(swapped(z), false));
    case Op::cos:
      return hyperbolic({-z.im, z.re}, true);
    case Op::tan:
      return swapped(hyperbolic_tangent(swapped(z)));
    case Op::asin:
    case Op::acos:
      return inverse_sine(z, op == Op::acos);
    case Op::atan:
      return swapped(inverse_hyperbolic_tangent(swapped(z)));
    case Op::asinh:
      return swapped(inverse_sine(swapped(z), false));
    case Op::acosh:
      return inverse_hyperbolic_cosine(z);
    case Op::atanh:
      return inverse_hyperbolic_tangent(z);
    default:
      throw_not_real(complex_dtype(z.re.dtype()));
  }
}

}  // namespace
}  // namespace complex_formulas

ComplexParts complex_function(Op op, const ComplexParts& z) { return complex_formulas::value_of(op, z); }

// Smith's method, which divides through by the larger part of the divisor.
ComplexParts complex_quotient(const ComplexParts& a, const ComplexParts& b) {
  const AnyTensor upper_scale = scale_into_range(a);
  const AnyTensor lower_scale = scale_into_range(b);
  const AnyTensor is_wide = abs(b.re) >= abs(b.im);
  const AnyTensor larger = where(is_wide, b.re, b.im) * lower_scale;
  const AnyTensor smaller = where(is_wide, b.im, b.re) * lower_scale;
  const AnyTensor ratio = smaller / where(larger == 0, 1, larger);
  const AnyTensor divisor = larger + smaller * ratio;
  const AnyTensor x = a.re * upper_scale;
  const AnyTensor y = a.im * upper_scale;
  const AnyTensor first = where(is_wide, 1, ratio);
  const AnyTensor second = where(is_wide, ratio, 1);
  const AnyTensor unscale = lower_scale / upper_scale;
  return {(x * first + y * second) / divisor * unscale, (y * first - x * second) / divisor * unscale};
}

AnyTensor scale_into_range(const ComplexParts& z) {
  using namespace complex_formulas;
  const NoGrad untracked;
  const AnyTensor size = larger_part(z);
  return where(size > huge, 0.25, choice(size < 1 / huge, 0x1p64, 1, size));
}

AnyTensor held_finite(const AnyTensor& x) {
  const double most =
      x.dtype() == DType::f64 ? std::numeric_limits<double>::max() : double{std::numeric_limits<float>::max()};
  return minimum(maximum(x, -most), most);
}

}  // namespace kiln::detail
