// The functions of f64 vectors that are built on the exponential or the logarithm, valid for every input. Most follow
// their f32 forms in exponential-inl.h. Included once for each target.
#if defined(KILN_DOUBLE_EXPONENTIAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_DOUBLE_EXPONENTIAL_INL_H
#undef KILN_DOUBLE_EXPONENTIAL_INL_H
#else
#define KILN_DOUBLE_EXPONENTIAL_INL_H
#endif

#include <numbers>

#include "backend/cpu/simd/math/double_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

struct DoubleExpm1 {
  static HWY_INLINE Doubles apply(Doubles x) {
    const auto [shifted, n, rough] = DoubleDoublings(at_least(at_most(x, 710.0), -40.0), -1);
    // Subtracting 1 magnifies the fraction's error, so its leading term is not rounded.
    const Doubles low = n * splat(double_ln2_low);
    const Doubles r = rough - low;
    const Doubles fraction = rough + hn::MulSub(exponential_tail(r), r * r, low);
    const Doubles scale = two_to_shifted(shifted);
    const Doubles half = hn::MulAdd(fraction, scale, scale - splat(0.5));
    return hn::IfThenElse(hn::Abs(x) < splat(0x1p-54), x, half + half);
  }
};

struct DoubleSigmoid {
  /// Computed from e^-|x|, which cannot overflow.
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles small = DoubleExp::apply(hn::Or(x, splat(-0.0)));
    return hn::IfThenElse(x < splat(0.0), small, splat(1.0)) / (splat(1.0) + small);
  }
};

struct DoubleTanh {
  /// tanh(x) = h / (h + 2) with h = e^2x - 1.
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles magnitude = at_most(hn::Abs(x), 20.0);
    const DoubleDoublings parts(magnitude + magnitude, 0);
    const Doubles scale = two_to_shifted(parts.shifted);
    const Doubles h = hn::MulAdd(parts.fraction(), scale, scale - splat(1.0));
    return hn::CopySignToAbs(h / (h + splat(2.0)), x);
  }
};

/// e^|x| / 2.
HWY_INLINE Doubles half_exponential(Doubles x) {
  const DoubleDoublings parts(at_most(hn::Abs(x), 711.0), wide_bias - 1);
  return times_wide_power(hn::MulAdd(parts.fraction(), splat(wide_unit), splat(wide_unit)), parts.shifted);
}

struct DoubleSinh {
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles half = half_exponential(x);
    const Doubles magnitude = hn::Abs(x);
    // (sinh(x) / x - 1) / x^2 for |x| <= 1
    const Doubles tail =
        polynomial(x * x, 0.16666666666666669, 0.00833333333333297, 0.00019841269841531156, 2.755731913040348e-06,
                   2.5052126851358866e-08, 1.6057000927755722e-10, 7.765884653746721e-13);
    const Doubles small = hn::MulAdd(tail * (x * x), magnitude, magnitude);
    return times_sign_of(hn::IfThenElse(magnitude < splat(1.0), small, half - splat(0.25) / half), x);
  }
};

struct DoubleCosh {
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles half = half_exponential(x);
    return at_least(half + splat(0.25) / half, 1.0);
  }
};

// These two split a power of two off the factor of f. Without fused multiply-add, the whole product would lose too much
// in rounding.

struct DoubleLog2 {
  static HWY_INLINE Doubles apply(Doubles x) {
    const auto [e, f] = normalized(x);
    // The constant is the relative rounding error of `log2e`.
    const Doubles rest = logarithm_shortfall(f, f * splat(1.4109200603052237e-17)) * splat(std::numbers::log2e);
    return with_logarithm_limits(e + (f + hn::MulSub(f, splat(std::numbers::log2e - 1), rest)), x);
  }
};

struct DoubleLog10 {
  static HWY_INLINE Doubles apply(Doubles x) {
    const auto [e, f] = normalized(x);
    // The constants are the relative rounding error of `log10e`, and then the two parts of log10(2).
    const Doubles shortfall = logarithm_shortfall(f, f * splat(2.528974453931558e-17));
    const Doubles rest = hn::NegMulAdd(shortfall, splat(std::numbers::log10e), e * splat(0x1.9fef311f12b36p-42));
    const Doubles of_fraction = hn::MulAdd(f, splat(0.5), hn::MulAdd(f, splat(std::numbers::log10e - 0.5), rest));
    return with_logarithm_limits(hn::MulAdd(e, splat(0x1.34413509f6p-2), of_fraction), x);
  }
};

struct DoubleLog1p {
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles sum = x + splat(1.0);
    const Words field = nearest_exponent_field(sum);
    const Words shift = hn::ShiftLeft<52>(field) - words_of(splat(1.0));
    const Doubles scaled_one_less_one = hn::MulSub(from_words(words_of(splat(4.0)) - shift), splat(0.25), splat(1.0));
    const Doubles fraction = from_words(words_of(x) - shift) + scaled_one_less_one;
    const Doubles result = double_logarithm({shifted_field(field) - splat(0x1p52 + 1023), fraction});
    return with_logarithm_limits(hn::CopySign(result, x), sum);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
