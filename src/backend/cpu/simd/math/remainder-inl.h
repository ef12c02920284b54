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

/// `rest` is x less a whole multiple of a positive `divisor`. With fused multiply-add it is exact, because what a
/// correctly rounded quotient leaves always is. It may have either sign, and is smaller than the divisor unless
/// `is_huge`. A second step extends the quotients of f32 from 2^24 to 2^45.
template <class T, bool InTwoSteps>
struct LessMultiple {
  HWY_INLINE LessMultiple(Vector<T> x, Vector<T> divisor) {
    // An infinite divisor has a quotient of zero, and their product would be NaN.
    const Vector<T> finite = at_most(divisor, std::numeric_limits<T>::max());
    rest = hn::NegMulAdd(hn::Trunc(divided(x, divisor)), finite, x);
    if constexpr (!InTwoSteps) {
      is_huge = hn::Abs(rest) >= divisor;
    } else {
      // The divisor may be too small to invert. Otherwise the product is at least the true quotient, and exceeds it by
      // less than 1.
      const auto is_normal = divisor >= splat(std::numeric_limits<T>::min());
      is_huge = hn::Abs(rest) >= hn::IfThenElseZero(is_normal, divisor * splat(0x1p21F));
      rest = hn::NegMulAdd(hn::Trunc(rest * divided(splat(1 + 0x1p-22F), divisor)), finite, rest);
    }
  }

  Vector<T> rest;
  hn::Mask<Tag<T>> is_huge;
};

/// Without fused multiply-add, only the scalar functions are exact.
template <class T>
HWY_INLINE auto every_lane() {
  return splat(T{0}) < splat(T{1});
}

/// A result that is right in all lanes but the `rare` ones.
template <class T>
struct Attempt {
  Vector<T> result;
  hn::Mask<Tag<T>> rare;
};

/// The operation `%`.
template <class T>
struct FloatRemainder {
  template <bool InTwoSteps = false>
  static HWY_INLINE Attempt<T> attempt(Vector<T> x, Vector<T> y) {
    const Vector<T> zero = splat(T{0});
    const auto [rest, is_huge] = LessMultiple<T, InTwoSteps>(x, hn::Abs(y));
    const Vector<T> corrected = rest + hn::IfThenElseZero(times_sign_of(rest, y) < zero, y);
    return {hn::IfThenElse(rest == zero, hn::And(x, splat(T{-0.0})), corrected), is_huge};
  }

  static HWY_INLINE Vector<T> apply(Vector<T> x, Vector<T> y) {
    if constexpr (!has_fused_multiply_add) return redo_where<scalar_remainder>(every_lane<T>(), x, x, y);
    const auto [result, rare] = attempt<std::is_same_v<T, float>>(x, y);
    return redo_where<scalar_remainder>(rare, result, x, y);
  }
};

template <class T>
struct Fmod {
  template <bool InTwoSteps = false>
  static HWY_INLINE Attempt<T> attempt(Vector<T> x, Vector<T> y) {
    const auto [rest, is_huge] = LessMultiple<T, InTwoSteps>(hn::Abs(x), hn::Abs(y));
    return {hn::CopySignToAbs(rest + hn::IfThenElseZero(rest < splat(T{0}), hn::Abs(y)), x), is_huge};
  }

  static HWY_INLINE Vector<T> apply(Vector<T> x, Vector<T> y) {
    constexpr auto exact = static_cast<double (*)(double, double)>(::fmod);
    if constexpr (!has_fused_multiply_add) return redo_where<exact>(every_lane<T>(), x, x, y);
    const auto [result, rare] = attempt<std::is_same_v<T, float>>(x, y);
    return redo_where<exact>(rare, result, x, y);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
