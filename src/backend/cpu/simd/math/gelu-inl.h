// GELU of vectors, valid for every input. Included once for each target.
//
// Both the exact form and the tanh approximation are x F(x), for a distribution function with F(x) = 1 - F(-x). That
// equals relu(x) - |x| F(-|x|), which does not cancel and needs only the lower tail of F.
#if defined(KILN_GELU_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_GELU_INL_H
#undef KILN_GELU_INL_H
#else
#define KILN_GELU_INL_H
#endif

#include <numbers>

#include "backend/cpu/simd/math/double_exponential-inl.h"
#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// The tail is computed multiplied by this factor, which keeps it a normal number until the last step.
inline constexpr float tail_scale = 0x1p48F;

/// `tail_scale * 2^(a b)`, for `a b` from -170 to 1. With fused multiply-add, that product is never rounded.
HWY_INLINE Floats scaled_power_of_two(Floats a, Floats b) {
  constexpr float s = tail_scale;
  const Floats shifted = hn::MulAdd(a, b, splat(integer_shifter<float>));
  const Floats r = hn::MulAdd(a, b, splat(integer_shifter<float>) - shifted);
  const Floats mantissa =
      polynomial(r, s, s * 0.693147F, s * 0.24022247F, s * 0.055507112F, s * 0.009671294F, s * 0.0013269406F);
  return from_bits(bits_of(mantissa) + hn::ShiftLeft<23>(bits_of(shifted)));
}

/// Returns |x|, or 0 if that is above `reach`, where the tail has underflowed.
HWY_INLINE Floats magnitude_within(Floats x, float reach) {
  return hn::IfThenZeroElse(hn::Abs(x) > splat(reach), hn::Abs(x));
}

struct Gelu {
  /// The tail of the normal distribution is nearly e^(-a^2 / 2) times a rational function. The two are fitted together.
  static HWY_INLINE Floats apply(Floats x) {
    constexpr float s = 0.5F / tail_scale;
    const Floats a = magnitude_within(x, 14.5F);
    const Floats gaussian = scaled_power_of_two(a, polynomial(a, 0.00028160858F, -0.721352F));
    const Floats p = polynomial(a, s, s * 0.6187322F, s * 0.18507475F, s * 0.022334265F);
    const Floats q = polynomial(a, 1.0F, 1.4168115F, 0.81565195F, 0.23068374F, 0.02814424F);
    return hn::NegMulAdd(a, gaussian * (p / q), at_least(x, -0.0F));
  }
};

struct GeluSlope {
  /// The slope at -a is e^(-a^2 / 2) (root - a) times a rational function, and those at -a and a add up to 1.
  static HWY_INLINE Floats apply(Floats x) {
    constexpr float s = 1 / tail_scale;
    const auto vanishes = hn::Abs(x) > splat(14.6F);
    const Floats a = hn::IfThenZeroElse(vanishes, hn::Abs(x));
    const Floats gaussian = scaled_power_of_two(a, a * splat(static_cast<float>(-std::numbers::log2e / 2)));
    const Floats p = polynomial(a, s * 0.665078F, s * 0.75331473F, s * 0.37765247F, s * 0.0955423F, s * 0.010416638F);
    const Floats q = polynomial(a, 1.0F, 1.3982838F, 0.79254615F, 0.21986668F, 0.026110487F);
    const Floats tail = hn::IfThenZeroElse(vanishes, gaussian * ((splat(0.75179154F) - a) * p / q));
    return hn::IfThenElse(x < splat(0.0F), tail, splat(1.0F) - tail);
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2 u), and 2 u is x (linear + cubic x^2).
inline constexpr double tanh_gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double tanh_gelu_cubic = 0.044715 * tanh_gelu_linear;

struct TanhGelu {
  static HWY_INLINE Floats apply(Floats x) {
    constexpr auto linear = static_cast<float>(-tanh_gelu_linear * std::numbers::log2e);
    constexpr auto cubic = static_cast<float>(-tanh_gelu_cubic * std::numbers::log2e);
    const Floats a = magnitude_within(x, 11.0F);
    const Floats odds = scaled_power_of_two(a, polynomial(a * a, linear, cubic));
    return hn::NegMulAdd(a, odds / (odds + splat(tail_scale)), at_least(x, -0.0F));
  }
};

struct DoubleTanhGelu {
  static HWY_INLINE Doubles apply(Doubles any_x) {
    const Doubles x = at_least(any_x, -40.0);
    return DoubleSigmoid::apply(polynomial(x * x, tanh_gelu_linear, tanh_gelu_cubic) * x) * x;
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
