// Transcendental functions of f32 vectors, valid for every input. Included once for each target.
// The polynomials are minimax fits of the relative error on the stated intervals.
#if defined(KILN_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_MATH_INL_H
#undef KILN_MATH_INL_H
#else
#define KILN_MATH_INL_H
#endif

#include <cstdint>
#include <limits>

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

using Floats = Vector<float>;
using Integers = Vector<std::int32_t>;

HWY_INLINE Integers bits_of(Floats x) { return hn::BitCast(Tag<std::int32_t>(), x); }

HWY_INLINE Floats from_bits(Integers bits) { return hn::BitCast(Tag<float>(), bits); }

/// `constant + x * (higher[0] + x * (higher[1] + ...))`.
template <class... Higher>
HWY_INLINE Floats polynomial([[maybe_unused]] Floats x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

// ln 2 in two parts, of which the first is so short that its product with any exponent is exact.
inline constexpr float ln2_high = 0.693359375F;
inline constexpr float ln2_low = -2.12194440e-4F;

/// e^x as 2^exponent * (1 + fraction).
struct Exponential {
  Integers exponent;
  Floats fraction;
};

/// For |x| below 150, or NaN.
HWY_INLINE Exponential split_exponential(Floats x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const Floats shifter = splat(0x1.8p23F);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), shifter);
  const Floats n = shifted - shifter;
  const Floats r = hn::NegMulAdd(n, splat(ln2_low), hn::NegMulAdd(n, splat(ln2_high), x));
  // (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2
  const Floats tail = polynomial(r, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836658012F, 0.00138825085F);
  return {bits_of(shifted) - bits_of(shifter), hn::MulAdd(tail, r * r, r)};
}

HWY_INLINE Floats power_of_two(Integers exponent) { return from_bits(hn::ShiftLeft<23>(exponent + splat(127))); }

/// `minimum(x, bound)` that keeps NaN on every target.
HWY_INLINE Floats at_most(Floats x, float bound) { return hn::IfThenElse(x > splat(bound), splat(bound), x); }

struct Exp {
  static HWY_INLINE Floats apply(Floats x) {
    // Lanes that underflow to zero compute e^0 instead: on x86 a subnormal step costs a hundred cycles, and masked
    // attention scores would take it all the time.
    const auto vanishes = x < splat(-104.0F);
    const Exponential parts = split_exponential(hn::IfThenZeroElse(vanishes, at_most(x, 89.0F)));
    // Two factors reach the exponents that one float cannot hold.
    const Integers half = hn::ShiftRight<1>(parts.exponent);
    const Floats result = (parts.fraction + splat(1.0F)) * power_of_two(half) * power_of_two(parts.exponent - half);
    return hn::IfThenZeroElse(vanishes, result);
  }
};

struct Tanh {
  /// (e^2x - 1) / (e^2x + 1), with the numerator computed so that it does not cancel.
  static HWY_INLINE Floats apply(Floats x) {
    const Floats magnitude = at_most(hn::Abs(x), 10.0F);
    const Exponential parts = split_exponential(magnitude + magnitude);
    const Floats scale = power_of_two(parts.exponent);
    const Floats numerator = hn::MulAdd(parts.fraction, scale, scale - splat(1.0F));
    return hn::CopySign(numerator / (numerator + splat(2.0F)), x);
  }
};

struct Log {
  static HWY_INLINE Floats apply(Floats x) {
    using Limits = std::numeric_limits<float>;
    const auto subnormal = x < splat(Limits::min());
    const Integers bits = bits_of(hn::IfThenElse(subnormal, x * splat(0x1p23F), x));
    // x = 2^exponent * (1 + f), with 1 + f from sqrt(1/2) to sqrt(2)
    const Integers exponent = hn::ShiftRight<23>(bits - bits_of(splat(0.707106781F)));
    const Floats f = from_bits(bits - hn::ShiftLeft<23>(exponent)) - splat(1.0F);
    const Floats e = hn::ConvertTo(Tag<float>(), exponent) - hn::IfThenElseZero(subnormal, splat(23.0F));
    // (log(1 + f) - f) / f^2
    const Floats tail = polynomial(f, -0.5F, 0.333333313F, -0.250008196F, 0.200012267F, -0.166233569F, 0.142017573F,
                                   -0.131601825F, 0.127615854F, -0.0763450488F);
    const Floats result = hn::MulAdd(e, splat(ln2_high), f + hn::MulAdd(tail, f * f, e * splat(ln2_low)));

    const Floats zero = splat(0.0F);
    const Floats not_positive = hn::IfThenElse(x == zero, splat(-Limits::infinity()), splat(Limits::quiet_NaN()));
    return hn::IfThenElse(x > zero, hn::IfThenElse(x == splat(Limits::infinity()), x, result), not_positive);
  }
};

/// For |x| <= pi / 4.
HWY_INLINE Floats small_sine(Floats x) {
  return hn::MulAdd(polynomial(x * x, -0.166666552F, 0.008332178F, -0.000195172994F), x * x * x, x);
}

/// For |x| <= pi / 4.
HWY_INLINE Floats small_cosine(Floats x) {
  return polynomial(x * x, 1.0F, -0.5F, 0.0416666232F, -0.00138867635F, 2.43904506e-05F);
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
