// The exponential and the logarithm of f32 vectors, and the building blocks of the other functions in this folder.
// Included once for each target.
//
// Each function is a struct with a static `apply`. It reduces its argument to a short interval, and evaluates a
// polynomial there. The polynomials are minimax fits of the relative error on the stated intervals.
#if defined(KILN_EXP_LOG_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_EXP_LOG_INL_H
#undef KILN_EXP_LOG_INL_H
#else
#define KILN_EXP_LOG_INL_H
#endif

#include <cstdint>
#include <limits>

#ifndef KILN_RECORDS_MATH
#include "backend/cpu/simd/math/interface-inl.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

HWY_INLINE Integers bits_of(Floats x) { return hn::BitCast(Tag<std::int32_t>(), x); }

HWY_INLINE Floats from_bits(Integers bits) { return hn::BitCast(Tag<float>(), bits); }

/// Evaluates `constant + x * (higher[0] + x * (higher[1] + ...))`, by Horner's rule.
template <class T, class... Higher>
HWY_INLINE Vector<T> polynomial([[maybe_unused]] Vector<T> x, T constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

/// `x`, negated where `other` has its sign bit set.
template <class V>
HWY_INLINE V times_sign_of(V x, V other) {
  return hn::Xor(x, hn::And(other, splat<hn::TFromV<V>>(-0.0F)));
}

/// Adding this constant to a far smaller number rounds that number to an integer, which is left in the low bits of the
/// sum.
template <class T>
inline constexpr T integer_shifter = sizeof(T) == 4 ? T{0x1.8p23} : T{0x1.8p52};

// ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
inline constexpr float ln2_high = 0.693359375F;
inline constexpr float ln2_low = -2.12194440e-4F;
inline constexpr float log2_of_e = 1.44269504F;

/// e^x as 2^exponent * (1 + fraction).
struct Exponential {
  Integers exponent;
  Floats fraction;
};

/// e^r - 1 for |r| <= ln(2) / 2.
HWY_INLINE Floats small_expm1(Floats r) {
  const Floats tail = polynomial(r, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836658012F, 0.00138825085F);
  return hn::MulAdd(tail, r * r, r);
}

/// x as n ln 2 + rest, for |x| below 150 or NaN. The low bits of `shifted` hold n + bias.
struct Doublings {
  HWY_INLINE Doublings(Floats x, float bias) {
    const Floats shifter = splat(integer_shifter<float> + bias);
    const Floats sum = hn::MulAdd(x, splat(log2_of_e), shifter);
    const Floats n = sum - shifter;
    shifted = bits_of(sum);
    rest = hn::NegMulAdd(n, splat(ln2_low), hn::NegMulAdd(n, splat(ln2_high), x));
  }

  Integers shifted;
  Floats rest;
};

/// `unit * e^r` for |r| <= ln(2) / 2, where `unit` is a power of two.
HWY_INLINE Floats small_exp(Floats r, float unit) {
  return polynomial(r, unit, unit, 0.49999997F * unit, 0.166665435F * unit, 0.0416672006F * unit, 0.00836658012F * unit,
                    0.00138825085F * unit);
}

/// Splits e^x, for |x| below 150 or NaN.
HWY_INLINE Exponential split_exponential(Floats x) {
  const auto [shifted, rest] = Doublings(x, 0);
  return {shifted - bits_of(splat(integer_shifter<float>)), small_expm1(rest)};
}

/// 2^exponent, for an exponent from -126 to 127.
HWY_INLINE Floats power_of_two(Integers exponent) { return from_bits(hn::ShiftLeft<23>(exponent + splat(127))); }

/// `x * 2^exponent`, for `x` near 1 and an exponent within twice the range of `power_of_two`.
HWY_INLINE Floats times_power_of_two(Floats x, Integers exponent) {
  const Integers half = hn::ShiftRight<1>(exponent);
  return x * power_of_two(half) * power_of_two(exponent - half);
}

struct Exp {
  /// 2^n is applied as two factors, whose exponent fields add up to n + 152. Where the result underflows to zero, one
  /// factor is exactly zero. On x86 an operation that underflows costs a hundred cycles, and masked attention scores
  /// would cause one all the time.
  static HWY_INLINE Floats apply(Floats x) {
    const auto [shifted, rest] = Doublings(at_least(at_most(x, 89.0F), -105.0F), 152);
    const Integers smaller = hn::And(hn::ShiftLeft<22>(shifted), splat(0x7F800000));
    const Integers larger = hn::ShiftLeft<23>(shifted) - smaller;
    return small_exp(rest, 0x1p102F) * from_bits(larger) * from_bits(smaller);
  }
};

/// A positive number as 2^exponent * (1 + fraction), with 1 + fraction from sqrt(1/2) to sqrt(2).
struct Normalized {
  Floats exponent;
  Floats fraction;
};

/// The `exponent` of `Normalized`, from the bits of a normal number.
HWY_INLINE Integers nearest_exponent(Integers bits) { return hn::ShiftRight<23>(bits - bits_of(splat(0.707106781F))); }

/// Splits a positive number that is not subnormal.
HWY_INLINE Normalized split_normal(Floats x) {
  const Integers exponent = nearest_exponent(bits_of(x));
  return {hn::ConvertTo(Tag<float>(), exponent), from_bits(bits_of(x) - hn::ShiftLeft<23>(exponent)) - splat(1.0F)};
}

/// Splits any positive number. The bits of a subnormal one, read as an integer, are that number times 2^149.
HWY_INLINE Normalized normalized(Floats x) {
  const auto subnormal = x < splat(std::numeric_limits<float>::min());
  const Floats least = splat(0.707106781F);
  const Integers scaled = bits_of(hn::IfThenElse(subnormal, hn::ConvertTo(Tag<float>(), bits_of(x)), x));
  // The first constant has the bits of `least`, with 149 added to the exponent field.
  const Integers excess = scaled - bits_of(hn::IfThenElse(subnormal, splat(-0x1.6a09e6p-108F), least));
  const Floats mantissa = from_bits(hn::And(excess, splat(0x7FFFFF)) + bits_of(least));
  return {hn::ConvertTo(Tag<float>(), hn::ShiftRight<23>(excess)), mantissa - splat(1.0F)};
}

/// (log(1 + f) - f) / f^2, for the `fraction` of a `Normalized`.
HWY_INLINE Floats logarithm_tail(Floats f) {
  return polynomial(f, -0.5F, 0.333333313F, -0.250008196F, 0.200012267F, -0.166233569F, 0.142017573F, -0.131601825F,
                    0.127615854F, -0.0763450488F);
}

/// The normal random numbers are made with this, so its bits must stay as they are.
HWY_INLINE Floats logarithm(const Normalized& x) {
  const auto [e, f] = x;
  return hn::MulAdd(e, splat(ln2_high), f + hn::MulAdd(logarithm_tail(f), f * f, e * splat(ln2_low)));
}

/// Returns `result` where `x` is positive and finite. Elsewhere it returns what every logarithm gives: -inf, inf or
/// NaN.
template <class V>
HWY_INLINE V with_logarithm_limits(V result, V x) {
  using Limits = std::numeric_limits<hn::TFromV<V>>;
  const V zero = hn::Zero(hn::DFromV<V>());
  const V not_positive = hn::IfThenElse(x == zero, splat(-Limits::infinity()), splat(Limits::quiet_NaN()));
  return hn::IfThenElse(x > zero, hn::IfThenElse(x == splat(Limits::infinity()), x, result), not_positive);
}

struct Log {
  static HWY_INLINE Floats apply(Floats x) {
    const auto [e, f] = normalized(x);
    if constexpr (!has_fused_multiply_add) return with_logarithm_limits(logarithm({e, f}), x);
    // This is `logarithm_tail` with a shorter dependency chain.
    const Floats square = f * f;
    const Floats odd = polynomial(square, 0.333333313F, 0.200012267F, 0.142017573F, 0.127615854F);
    const Floats even = polynomial(square, -0.250008196F, -0.166233569F, -0.131601825F, -0.0763450488F);
    const Floats tail = hn::MulAdd(hn::MulAdd(even, f, odd), f, splat(-0.5F));
    // One constant for ln 2 is enough where its product with the exponent is not rounded.
    return with_logarithm_limits(hn::MulAdd(e, splat(0.693147181F), hn::MulAdd(tail, square, f)), x);
  }
};

/// sin(x) for |x| <= 0.89, which is a little over pi / 4.
HWY_INLINE Floats small_sine(Floats x) {
  return hn::MulAdd(polynomial(x * x, -0.1666664F, 0.008331364F, -0.0001941931F), x * x * x, x);
}

/// cos(x) for |x| <= 0.89.
HWY_INLINE Floats small_cosine(Floats x) {
  return polynomial(x * x, 1.0F, -0.5F, 0.041666623F, -0.0013886326F, 2.4331008e-05F);
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
