// erf, erfc and GELU of f64 vectors, valid for every input. Included once for each target.
#if defined(KILN_DOUBLE_ERROR_FUNCTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_DOUBLE_ERROR_FUNCTION_INL_H
#undef KILN_DOUBLE_ERROR_FUNCTION_INL_H
#else
#define KILN_DOUBLE_ERROR_FUNCTION_INL_H
#endif

#include <numbers>

#include "backend/cpu/simd/math/double_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// erfc(|x|), as e^(-a^2) / (1 + 2a) times a factor near 1 that is a polynomial in (a - 4) / (a + 4).
HWY_INLINE Doubles double_error_tail(Doubles x) {
  const Doubles a = at_most(hn::Abs(x), 27.3);
  const Doubles t = (a - splat(4.0)) / (a + splat(4.0));
  const Doubles even =
      polynomial(t * t, 0.2329951186255525, 0.015379652102619584, -0.10103906603629606, -0.0663303658123792,
                 -0.016197734056285586, -0.0007577732960297468, 0.0001506216953068026, -1.1222056567542861e-05,
                 2.9383252186026087e-07, 7.460780257001613e-08, -1.7887124945071396e-08, 1.8232502650683418e-09);
  const Doubles odd =
      polynomial(t * t, -0.13962111684056253, 0.06809705425469356, 0.09373283499831789, 0.037167515537983954,
                 0.005031969973698179, -0.00019925667239225933, -2.439928758861139e-05, 5.70988261845246e-06,
                 -8.256003068577494e-07, 1.1014538107239169e-07, -1.4098981967735139e-08, 1.2495096223529886e-09);
  // `head` has an exact square. The rest of a^2 is below 2^-15, so three terms of the series give its exponential.
  const Doubles head = leading_half(a);
  const Doubles rest = (head - a) * (head + a);
  const Doubles excess = hn::MulAdd(odd, t, even);
  const Doubles growth = rest * polynomial(rest, 1.0, 0.5, 1.0 / 6);
  const Doubles gaussian = DoubleExp::apply(hn::Neg(head * head));
  return hn::MulAdd(gaussian, hn::MulAdd(excess, growth, growth) + excess, gaussian) /
         hn::MulAdd(a, splat(2.0), splat(1.0));
}

/// erf(x) for |x| up to 1.
HWY_INLINE Doubles small_double_erf(Doubles x) {
  const Doubles tail = polynomial(
      x * x, 0.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792, 0.0052239776248180145,
      -0.000854832698083379, 0.0001205533111164271, -1.4925595266831182e-05, 1.6461000484121368e-06,
      -1.6350312701054695e-07, 1.4659775274047436e-08, -1.1372848856791674e-09, 5.957176147748911e-11);
  return hn::MulAdd(tail, x, x);
}

struct DoubleErf {
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles large = splat(1.0) - double_error_tail(at_most(hn::Abs(x), 6.0));
    return hn::IfThenElse(hn::Abs(x) > splat(1.0), hn::CopySignToAbs(large, x), small_double_erf(x));
  }
};

struct DoubleErfc {
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles tail = double_error_tail(x);
    const Doubles large = hn::IfThenElse(x < splat(0.0), splat(2.0) - tail, tail);
    return hn::IfThenElse(hn::Abs(x) < splat(0.75), splat(1.0) - small_double_erf(x), large);
  }
};

struct DoubleGelu {
  /// Uses the same formula as `Gelu`. Clamping |x| avoids the product of an infinity and a zero.
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles a = at_most(hn::Abs(x), 40.0);
    const Doubles tail = double_error_tail(a * splat(std::numbers::sqrt2 / 2));
    return hn::NegMulAdd(a * splat(0.5), tail, at_least(x, -0.0));
  }
};

struct DoubleGeluSlope {
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles a = at_most(hn::Abs(x), 40.0);
    const Doubles density =
        DoubleExp::apply(a * a * splat(-0.5)) * splat(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    const Doubles tail = hn::NegMulAdd(a, density, double_error_tail(a * splat(std::numbers::sqrt2 / 2)) * splat(0.5));
    return hn::IfThenElse(x < splat(0.0), tail, splat(1.0) - tail);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
