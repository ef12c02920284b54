// exp, log, sigmoid and tanh of f64 vectors, valid for every input. Included once for each target.
#if defined(KILN_DOUBLE_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_DOUBLE_MATH_INL_H
#undef KILN_DOUBLE_MATH_INL_H
#else
#define KILN_DOUBLE_MATH_INL_H
#endif

#include <cstdint>
#include <limits>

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

// ln 2 in two parts, like `ln2_high` and `ln2_low` for f32.
inline constexpr double double_ln2_high = 0x1.62e42fefa2p-1;
inline constexpr double double_ln2_low = 0x1.9ef35793c7673p-41;

/// Splits e^x into 2^n * (1 + fraction), for |x| below 750 or NaN.
struct DoubleExponential {
  explicit HWY_INLINE DoubleExponential(Doubles x)
      : shifted(hn::MulAdd(x, splat(1.4426950408889634), splat(integer_shifter<double>))),
        n(shifted - splat(integer_shifter<double>)) {
    const Doubles r = hn::NegMulAdd(n, splat(double_ln2_low), hn::NegMulAdd(n, splat(double_ln2_high), x));
    // (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2. Evaluating the even and odd terms separately halves the dependency
    // chain.
    const Doubles even = polynomial(r * r, 0.5, 0.04166666666666667, 0.001388888888888375, 2.480158732554432e-05,
                                    2.755727364745108e-07, 2.0914685161420727e-09);
    const Doubles odd = polynomial(r * r, 0.1666666666666667, 0.008333333333326136, 0.00019841269874815834,
                                   2.7557255406285044e-06, 2.5105214474751413e-08);
    fraction = hn::MulAdd(hn::MulAdd(odd, r, even), r * r, r);
  }

  Doubles shifted;
  Doubles n;
  Doubles fraction;
};

struct DoubleExp {
  static HWY_INLINE auto in_fast_range(Doubles x) { return hn::Abs(x) < splat(707.0); }
  static HWY_INLINE Doubles apply_fast(Doubles x) {
    const DoubleExponential parts(x);
    return from_words(words_of(parts.fraction + splat(1.0)) + hn::ShiftLeft<52>(words_of(parts.shifted)));
  }

  static HWY_INLINE Doubles apply(Doubles x) {
    const auto vanishes = x < splat(-746.0);
    const DoubleExponential parts(hn::IfThenZeroElse(vanishes, at_most(x, 710.0)));
    // 2^n is applied as two factors, because n may lie outside the range of a double's exponent.
    const Doubles shifter = splat(integer_shifter<double>);
    const Doubles half = hn::MulAdd(parts.n, splat(0.5), shifter);
    const Doubles other_half = parts.shifted - (half - shifter);
    return hn::IfThenZeroElse(vanishes,
                              (parts.fraction + splat(1.0)) * two_to_shifted(half) * two_to_shifted(other_half));
  }
};

struct DoubleSigmoid {
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles small = DoubleExp::apply(hn::Or(x, splat(-0.0)));
    return hn::IfThenElse(x < splat(0.0), small, splat(1.0)) / (splat(1.0) + small);
  }
};

struct DoubleTanh {
  /// Uses the same formula as `Tanh`.
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles magnitude = at_most(hn::Abs(x), 20.0);
    const DoubleExponential parts(magnitude + magnitude);
    const Doubles scale = two_to_shifted(parts.shifted);
    const Doubles numerator = hn::MulAdd(parts.fraction, scale, scale - splat(1.0));
    return hn::CopySignToAbs(numerator / (numerator + splat(2.0)), x);
  }
};

struct DoubleLog {
  static HWY_INLINE auto in_fast_range(Doubles x) { return is_positive_and_normal(x); }
  static HWY_INLINE Doubles apply_fast(Doubles x) { return of_scaled(x, splat(0x1p52 + 1023)); }

  static HWY_INLINE Doubles apply(Doubles x) {
    const auto subnormal = x < splat(std::numeric_limits<double>::min());
    const Doubles bias = hn::IfThenElse(subnormal, splat(0x1p52 + 1023 + 52), splat(0x1p52 + 1023));
    return with_logarithm_limits(of_scaled(hn::IfThenElse(subnormal, x * splat(0x1p52), x), bias), x);
  }

 private:
  /// The logarithm of a normal `x`. `bias` is 2^52 plus the amount by which the stored exponent of `x` exceeds the true
  /// one.
  static HWY_INLINE Doubles of_scaled(Doubles x, Doubles bias) {
    const Words bits = words_of(x);
    // x = 2^e * (1 + f), with 1 + f from sqrt(1/2) to sqrt(2)
    const Words one = words_of(splat(1.0));
    const Words biased = hn::ShiftRight<52>(bits + (one - words_of(splat(0.7071067811865476))));
    const Doubles f = from_words(bits + one - hn::ShiftLeft<52>(biased)) - splat(1.0);
    const Doubles e = from_words(hn::Or(biased, words_of(splat(0x1p52)))) - bias;
    // log(1 + f) = 2 atanh(s) = 2 s + s tail. Writing 2 s as f - f^2 / 2 + s f^2 / 2 confines the rounding error of s
    // to small terms.
    const Doubles s = f / (f + splat(2.0));
    const Doubles tail = polynomial(s * s, 0.666666666666667, 0.3999999999989945, 0.28571428626001427,
                                    0.22222211130560726, 0.18182889433757515, 0.15331711346672997, 0.14616576421644387);
    const Doubles half_square = splat(0.5) * f * f;
    const Doubles rest = hn::MulAdd(s, hn::MulAdd(tail, s * s, half_square), e * splat(double_ln2_low));
    return hn::MulAdd(e, splat(double_ln2_high), f - (half_square - rest));
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
