// The fast exponential that softmax and attention share, for exponents that are not positive. Included once for each
// target.
#if defined(KILN_FAST_EXP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_FAST_EXP_INL_H
#undef KILN_FAST_EXP_INL_H
#else
#define KILN_FAST_EXP_INL_H
#endif

#include <cstdint>

#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// e^x for x <= 0 or NaN, in fewer instructions than `Exp` takes. It is zero below `cutoff`, which must be at least
/// -104.
HWY_INLINE Floats exp_of_negative(Floats x, float cutoff) {
  const auto vanishes = x < splat(cutoff);
  x = hn::IfThenZeroElse(vanishes, x);
  // The low bits become the exponent field of 2^(n + 64), which is normal even where 2^n is not. The polynomial's
  // coefficients cancel the extra factor of 2^64.
  const auto [shifted, rest] = Doublings(x, 127 + 64);
  return hn::IfThenZeroElse(vanishes, small_exp(rest, 0x1p-64F) * from_bits(hn::ShiftLeft<23>(shifted)));
}

/// The f64 version, by the Taylor series. `cutoff` must be at least -708.
HWY_INLINE Vector<double> exp_of_negative(Vector<double> x, double cutoff) {
  const auto vanishes = x < splat(cutoff);
  x = hn::IfThenZeroElse(vanishes, x);
  const Vector<double> shifter = splat(integer_shifter<double> + 1023);
  const Vector<double> shifted = hn::MulAdd(x, splat(1.4426950408889634), shifter);
  const Vector<double> n = shifted - shifter;
  const Vector<double> r =
      hn::NegMulAdd(n, splat(1.9082149292705877e-10), hn::NegMulAdd(n, splat(0.6931471803691238), x));
  double factorial = 6227020800;  // of 13
  Vector<double> series = splat(1 / factorial);
  KILN_UNROLLED
  for (int power = 13; power > 0; --power) {
    factorial /= power;
    series = hn::MulAdd(series, r, splat(1 / factorial));
  }
  const auto exponent = hn::ShiftLeft<52>(hn::BitCast(Tag<std::uint64_t>(), shifted));
  return hn::IfThenZeroElse(vanishes, series * hn::BitCast(Tag<double>(), exponent));
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
