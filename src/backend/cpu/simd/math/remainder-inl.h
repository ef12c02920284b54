// The exact remainders of f32 and f64 vectors. Included once for each target.
#if defined(KILN_REMAINDER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_REMAINDER_INL_H
#undef KILN_REMAINDER_INL_H
#else
#define KILN_REMAINDER_INL_H
#endif

#include <cmath>
#include <limits>
#include <type_traits>

#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// The remainder with the sign of the divisor. A zero has the sign of the dividend.
inline double scalar_remainder(double x, double y) {
  const double truncated = std::fmod(x, y);
  return truncated != 0 && (truncated < 0) != (y < 0) ? truncated + y : truncated;
}

/// x less a whole multiple of a positive `divisor`. With fused multiply-add it is exact, because what a correctly
/// rounded quotient leaves always is. It may have either sign, and is smaller than the divisor unless the quotient is
/// huge.
template <class T>
HWY_INLINE Vector<T> less_multiple(Vector<T> x, Vector<T> divisor) {
  // An infinite divisor has a quotient of zero, and their product would be NaN.
  const Vector<T> finite = at_most(divisor, std::numeric_limits<T>::max());
  const Vector<T> rest = hn::NegMulAdd(hn::Trunc(divided(x, divisor)), finite, x);
  if constexpr (std::is_same_v<T, double>) {
    return rest;
  } else {
    // A second step extends the quotients of f32 from 2^24 to 2^45. Its product is never below the true quotient. A
    // result that is smaller than the divisor is a multiple of the divisor's last place, and so is exact.
    const Floats inverse = at_most(divided(splat(1 + 0x1p-22F), divisor), std::numeric_limits<T>::max());
    return hn::NegMulAdd(hn::Trunc(rest * inverse), finite, rest);
  }
}

/// The operation `%`.
template <class T>
struct FloatRemainder {
  static HWY_INLINE Vector<T> apply(Vector<T> x, Vector<T> y) {
    const Vector<T> zero = splat(T{0});
    if constexpr (!has_fused_multiply_add) return redo_where<scalar_remainder>(zero == zero, x, x, y);
    const Vector<T> rest = less_multiple<T>(x, hn::Abs(y));
    const Vector<T> corrected = rest + hn::IfThenElseZero(times_sign_of(rest, y) < zero, y);
    const Vector<T> result = hn::IfThenElse(rest == zero, hn::And(x, splat(T{-0.0})), corrected);
    return redo_where<scalar_remainder>(hn::Abs(rest) >= hn::Abs(y), result, x, y);
  }
};

template <class T>
struct Fmod {
  static HWY_INLINE Vector<T> apply(Vector<T> x, Vector<T> y) {
    constexpr auto exact = static_cast<double (*)(double, double)>(::fmod);
    const Vector<T> zero = splat(T{0});
    if constexpr (!has_fused_multiply_add) return redo_where<exact>(zero == zero, x, x, y);
    const Vector<T> rest = less_multiple<T>(hn::Abs(x), hn::Abs(y));
    const Vector<T> result = hn::CopySignToAbs(rest + hn::IfThenElseZero(rest < zero, hn::Abs(y)), x);
    return redo_where<exact>(hn::Abs(rest) >= hn::Abs(y), result, x, y);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
