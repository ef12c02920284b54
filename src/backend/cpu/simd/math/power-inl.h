// pow and hypot of f32 vectors, with the special cases of the C functions. Included once for each target.
#if defined(KILN_POWER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_POWER_INL_H
#undef KILN_POWER_INL_H
#else
#define KILN_POWER_INL_H
#endif

#include <limits>

#include "backend/cpu/simd/math/double_math-inl.h"
#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Computes (2^e (1 + f))^y in f64. The logarithm's error is multiplied by up to 150, so it needs ten more bits than
/// f32 has.
struct PositivePower {
  static HWY_INLINE Doubles apply(Doubles e, Doubles f, Doubles y) {
    // log2(1 + f) / f. Evaluating the even and odd terms separately halves the dependency chain.
    const Doubles even = polynomial(f * f, 1.442695040870874, 0.4808983601795971, 0.28853739404570194,
                                    0.20617284374774159, 0.15878341142991634, 0.1449511805416401, 0.07553902128763075);
    const Doubles odd = polynomial(f * f, -0.7213475209632451, -0.36067365530331896, -0.24045433721171972,
                                   -0.18027103459560304, -0.1434901145230058, -0.1414497927499139);
    const Doubles power = at_least(at_most(y * hn::MulAdd(hn::MulAdd(odd, f, even), f, e), 200.0), -200.0);
    const Doubles shifted = power + splat(integer_shifter<double>);
    const Doubles r = power - (shifted - splat(integer_shifter<double>));
    // 2^r for |r| <= 1/2
    return polynomial(r, 1.0, 0.6931471805599455, 0.24022650922288769, 0.05550410883909621, 0.009618056678524643,
                      0.0013333502386162779, 0.00015461444698569137, 1.5297323760701082e-05) *
           two_to_shifted(shifted);
  }
};

struct Pow {
  static HWY_INLINE Floats apply(Floats x, Floats y) {
    using Limits = std::numeric_limits<float>;
    const Floats zero = splat(0.0F);
    const Floats one = splat(1.0F);
    const Floats base = hn::Abs(x);
    const Normalized parts = normalized(base);
    const Floats power = in_doubles<PositivePower>(with_logarithm_limits(parts.exponent, base), parts.fraction, y);
    const Floats magnitude = hn::IfThenElse(hn::Or(base == one, y == zero), one, power);

    const auto is_whole = hn::Floor(y) == y;
    const Floats half = y * splat(0.5F);
    const Floats of_whole = hn::IfThenElse(hn::Floor(half) == half, magnitude, times_sign_of(magnitude, x));
    const auto is_complex = hn::And((x < zero), (x > splat(-Limits::infinity())));
    return hn::IfThenElse(is_whole, of_whole, hn::IfThenElse(is_complex, splat(Limits::quiet_NaN()), magnitude));
  }
};

struct Hypot {
  static HWY_INLINE Floats apply(Floats a, Floats b) {
    // Scaling by a power of two, which is exact, keeps the larger square from overflowing or underflowing.
    const Floats size = hn::Abs(a) + hn::Abs(b);
    const Integers shift = hn::ShiftLeft<23>(
        hn::Min(hn::Max(hn::ShiftRight<23>(bits_of(hn::Abs(size))) - splat(127), splat(-126)), splat(126)));
    const Floats scale = from_bits(bits_of(splat(1.0F)) - shift);
    const Floats x = a * scale;
    const Floats y = b * scale;
    const Floats length = hn::Sqrt(x * x + y * y) * from_bits(bits_of(splat(1.0F)) + shift);
    // If either side is infinite the result is infinite, even if the other side is NaN.
    const Floats infinity = splat(std::numeric_limits<float>::infinity());
    return hn::IfThenElse(hn::Or(hn::Abs(a) == infinity, hn::Abs(b) == infinity), infinity, length);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
