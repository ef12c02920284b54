// The exponential and the logarithm of f64 vectors, and the building blocks of the other f64 functions. Included once
// for each target.
#if defined(KILN_DOUBLE_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_DOUBLE_MATH_INL_H
#undef KILN_DOUBLE_MATH_INL_H
#else
#define KILN_DOUBLE_MATH_INL_H
#endif

#include <cstdint>
#include <limits>
#include <numbers>

#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

// AVX2 can neither shift signed 64-bit integers right nor convert them, so exponents are held as doubles or as unsigned
// bits.
using Words = Vector<std::uint64_t>;

HWY_INLINE Words words_of(Doubles x) { return hn::BitCast(Tag<std::uint64_t>(), x); }

HWY_INLINE Doubles from_words(Words bits) { return hn::BitCast(Tag<double>(), bits); }

/// Returns 2^n, given `n + integer_shifter`, for n from -1022 to 1023.
HWY_INLINE Doubles two_to_shifted(Doubles shifted) {
  return from_words(hn::ShiftLeft<52>(words_of(shifted)) + words_of(splat(1.0)));
}

/// The leading 26 bits of `x`. The product of two such numbers is exact.
HWY_INLINE Doubles leading_half(Doubles x) { return hn::And(x, from_words(splat(~std::uint64_t{0} << 27))); }

/// `c - a b` without rounding the product, for a `c` that nearly cancels it.
HWY_INLINE Doubles less_product(Doubles c, Doubles a, Doubles b) {
  if constexpr (has_fused_multiply_add) return hn::NegMulAdd(a, b, c);
  const Doubles a_high = leading_half(a);
  const Doubles b_high = leading_half(b);
  return c - a_high * b_high - a_high * (b - b_high) - (a - a_high) * b;
}

/// A number with more digits than a double has, as `high + low`.
struct Extended {
  Doubles high;
  Doubles low;
};

/// `a + b` and its rounding error, where `a` is zero or its exponent is at least that of `b`.
HWY_INLINE Extended exact_sum(Doubles a, Doubles b) {
  const Doubles sum = a + b;
  return {sum, (a - sum) + b};
}

// ln 2 in two parts, like `ln2_high` and `ln2_low` for f32.
inline constexpr double double_ln2_high = 0x1.62e42fefa2p-1;
inline constexpr double double_ln2_low = 0x1.9ef35793c7673p-41;

/// (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2. Evaluating the even and odd terms separately halves the dependency chain.
HWY_INLINE Doubles exponential_tail(Doubles r) {
  const Doubles even = polynomial(r * r, 0.5, 0.04166666666666667, 0.001388888888888375, 2.480158732554432e-05,
                                  2.755727364745108e-07, 2.0914685161420727e-09);
  const Doubles odd = polynomial(r * r, 0.1666666666666667, 0.008333333333326136, 0.00019841269874815834,
                                 2.7557255406285044e-06, 2.5105214474751413e-08);
  return hn::MulAdd(odd, r, even);
}

/// x as n ln 2 + rough - n `double_ln2_low`, for |x| below 750 or NaN. The low bits of `shifted` hold n + bias.
struct DoubleDoublings {
  HWY_INLINE DoubleDoublings(Doubles x, double bias)
      : shifted(hn::MulAdd(x, splat(std::numbers::log2e), splat(integer_shifter<double> + bias))),
        n(shifted - splat(integer_shifter<double> + bias)),
        rough(hn::NegMulAdd(n, splat(double_ln2_high), x)) {}

  /// e^x / 2^n - 1.
  HWY_INLINE Doubles fraction() const {
    const Doubles r = hn::NegMulAdd(n, splat(double_ln2_low), rough);
    return hn::MulAdd(exponential_tail(r), r * r, r);
  }

  Doubles shifted;
  Doubles n;
  Doubles rough;
};

/// The bias that `times_wide_power` expects, and the factor that it leaves out.
inline constexpr double wide_bias = 1077;
inline constexpr double wide_unit = 0x1p969;

/// `x * 2^n / wide_unit` for n from -1076 to 1026, where the low bits of `shifted` hold n + `wide_bias`. As in `Exp`,
/// there are two factors, and one of them is zero at the lowest n.
HWY_INLINE Doubles times_wide_power(Doubles x, Doubles shifted) {
  const Words smaller = hn::And(hn::ShiftLeft<51>(words_of(shifted)), splat(std::uint64_t{0x7FF} << 52));
  return x * from_words(hn::ShiftLeft<52>(words_of(shifted)) - smaller) * from_words(smaller);
}

struct DoubleExp {
  static HWY_INLINE Doubles apply(Doubles x) {
    const DoubleDoublings parts(at_least(at_most(x, 710.0), -746.0), wide_bias);
    return times_wide_power(hn::MulAdd(parts.fraction(), splat(wide_unit), splat(wide_unit)), parts.shifted);
  }
};

/// Like `Normalized`, for f64.
struct DoubleNormalized {
  Doubles exponent;
  Doubles fraction;
};

/// The exponent of `DoubleNormalized` plus 1023, from a normal number.
HWY_INLINE Words nearest_exponent_field(Doubles x) {
  return hn::ShiftRight<52>(words_of(x) + (words_of(splat(1.0)) - words_of(splat(std::numbers::sqrt2 / 2))));
}

/// 2^52 + `field`.
HWY_INLINE Doubles shifted_field(Words field) { return from_words(hn::Or(field, words_of(splat(0x1p52)))); }

HWY_INLINE DoubleNormalized normalized(Doubles x) {
  const auto subnormal = x < splat(std::numeric_limits<double>::min());
  const Doubles scaled = hn::IfThenElse(subnormal, x * splat(0x1p52), x);
  const Words field = nearest_exponent_field(scaled);
  return {shifted_field(field) - hn::IfThenElse(subnormal, splat(0x1p52 + 1023 + 52), splat(0x1p52 + 1023)),
          from_words(words_of(scaled) + words_of(splat(1.0)) - hn::ShiftLeft<52>(field)) - splat(1.0)};
}

/// f - log(1 + f) - extra, for the `fraction` of a `DoubleNormalized` and a tiny `extra`.
HWY_INLINE Doubles logarithm_shortfall(Doubles f, Doubles extra) {
  // log(1 + f) = 2 atanh(s) = 2 s + s^3 tail. Writing 2 s as f - f^2 / 2 + s f^2 / 2 confines the rounding error of s
  // to small terms.
  const Doubles s = f / (f + splat(2.0));
  const Doubles tail = polynomial(s * s, 0.666666666666667, 0.3999999999989945, 0.28571428626001427,
                                  0.22222211130560726, 0.18182889433757515, 0.15331711346672997, 0.14616576421644387);
  const Doubles half_square = splat(0.5) * f * f;
  return half_square - hn::MulAdd(s, hn::MulAdd(tail, s * s, half_square), extra);
}

HWY_INLINE Doubles double_logarithm(const DoubleNormalized& x) {
  const auto [e, f] = x;
  return hn::MulAdd(e, splat(double_ln2_high), f - logarithm_shortfall(f, e * splat(double_ln2_low)));
}

struct DoubleLog {
  static HWY_INLINE Doubles apply(Doubles x) { return with_logarithm_limits(double_logarithm(normalized(x)), x); }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
