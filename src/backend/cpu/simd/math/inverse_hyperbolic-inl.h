// asinh, acosh and atanh of f32 and f64 vectors, valid for every input. Each takes `Logarithm`, the function that
// computes log(1 + x) in its type. Included once for each target.
#if defined(KILN_INVERSE_HYPERBOLIC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_INVERSE_HYPERBOLIC_INL_H
#undef KILN_INVERSE_HYPERBOLIC_INL_H
#else
#define KILN_INVERSE_HYPERBOLIC_INL_H
#endif

#include <limits>
#include <numbers>

#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Returns log(1 + excess). For x above 2^60, where the square in `excess` may have overflowed, it returns log(2 x)
/// instead.
template <class Logarithm, class V, class T = hn::TFromV<V>>
HWY_INLINE V inverse_hyperbolic(V x, V excess) {
  const auto huge = x > splat(T{0x1p60});
  return Logarithm::apply(hn::IfThenElse(huge, x, excess)) + hn::IfThenElseZero(huge, splat(std::numbers::ln2_v<T>));
}

template <class T, class Logarithm>
struct Asinh {
  static HWY_INLINE Vector<T> apply(Vector<T> x) {
    const Vector<T> one = splat(T{1});
    const Vector<T> magnitude = hn::Abs(x);
    const Vector<T> excess = magnitude + x * x / (one + hn::Sqrt(hn::MulAdd(x, x, one)));
    return times_sign_of(inverse_hyperbolic<Logarithm>(magnitude, excess), x);
  }
};

template <class T, class Logarithm>
struct Acosh {
  static HWY_INLINE Vector<T> apply(Vector<T> x) {
    const Vector<T> above = x - splat(T{1});
    const Vector<T> result = inverse_hyperbolic<Logarithm>(x, above + hn::Sqrt(hn::MulAdd(above, x, above)));
    return hn::IfThenElse(above < splat(T{0}), splat(std::numeric_limits<T>::quiet_NaN()), result);
  }
};

template <class T, class Logarithm>
struct Atanh {
  /// Computes log(1 + 2x / (1 - x)) / 2. Below 1/2, the quotient's leading term 2x is kept out of the division, for
  /// accuracy.
  static HWY_INLINE Vector<T> apply(Vector<T> x) {
    const Vector<T> magnitude = hn::Abs(x);
    const Vector<T> twice = magnitude + magnitude;
    const auto small = magnitude < splat(T{0.5});
    const Vector<T> quotient = divided(hn::IfThenElse(small, twice * magnitude, twice), splat(T{1}) - magnitude);
    return times_sign_of(splat(T{0.5}) * Logarithm::apply(hn::IfThenElseZero(small, twice) + quotient), x);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
