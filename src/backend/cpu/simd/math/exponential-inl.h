// The functions of f32 vectors that are built on the exponential or the logarithm, valid for every input. Included once
// for each target.
#if defined(KILN_EXPONENTIAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_EXPONENTIAL_INL_H
#undef KILN_EXPONENTIAL_INL_H
#else
#define KILN_EXPONENTIAL_INL_H
#endif

#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

struct Expm1 {
  static HWY_INLINE Floats apply(Floats x) {
    const Exponential parts = split_exponential(at_least(at_most(x, 89.0F), -20.0F));
    // Computes half of the result first, because 2^128 overflows f32.
    const Floats scale = power_of_two(parts.exponent - splat(1));
    const Floats half = hn::MulAdd(parts.fraction, scale, scale - splat(0.5F));
    return hn::IfThenElse(hn::Abs(x) < splat(0x1p-25F), x, half + half);
  }
};

struct Sigmoid {
  /// Computes 1 / (1 + e^-x) with every term scaled by 2^-23. The power of two then becomes infinite just where the
  /// result underflows to zero.
  static HWY_INLINE Floats apply(Floats x) {
    const Floats unit = splat(0x1p-23F);
    const auto [shifted, rest] = Doublings(at_least(at_most(hn::Neg(x), 105.0F), -20.0F), 127 - 23);
    return unit / hn::MulAdd(small_exp(rest, 1.0F), from_bits(hn::ShiftLeft<23>(shifted)), unit);
  }
};

struct Tanh {
  /// With |x| = n ln(2) / 2 + r and c = r coth(r), e^2r is (c + r) / (c - r). So tanh(|x|) is (h + r) / (h + c) with
  /// h = (c + r) (2^n - 1) / 2, a form that does not cancel. One constant for ln 2 is enough, because its error only
  /// grows with n, where tanh is flat.
  static HWY_INLINE Floats apply(Floats x) {
    const Floats shifter = splat(integer_shifter<float> + 126);
    const Floats magnitude = at_most(hn::Abs(x), 10.0F);
    const Floats shifted = hn::MulAdd(magnitude, splat(2 * log2_of_e), shifter);
    const Floats r = hn::NegMulAdd(shifted - shifter, splat(0.693147181F / 2), magnitude);
    const Floats c = polynomial(r * r, 1.0F, 0.3333325F, -0.022133796F);
    const Floats growth = from_bits(hn::ShiftLeft<23>(bits_of(shifted))) - splat(0.5F);
    const Floats sum = c + r;
    return hn::CopySignToAbs(hn::MulAdd(growth, sum, r) / hn::MulAdd(growth, sum, c), x);
  }
};

/// e^|x| / 2, which overflows a little later than e^|x| does.
HWY_INLINE Floats half_exponential(Floats x) {
  const Exponential parts = split_exponential(at_most(hn::Abs(x), 90.0F));
  return times_power_of_two(parts.fraction + splat(1.0F), parts.exponent - splat(1));
}

struct Sinh {
  static HWY_INLINE Floats apply(Floats x) {
    const Floats half = half_exponential(x);
    const Floats magnitude = hn::Abs(x);
    // Below 1 the difference of exponentials would cancel, so a polynomial is used.
    const Floats tail = polynomial(x * x, 0.16666667F, 0.008333311F, 0.00019842635F, 2.783925e-06F);
    const Floats small = hn::MulAdd(tail * (x * x), magnitude, magnitude);
    return times_sign_of(hn::IfThenElse(magnitude < splat(1.0F), small, half - splat(0.25F) / half), x);
  }
};

struct Cosh {
  static HWY_INLINE Floats apply(Floats x) {
    const Floats half = half_exponential(x);
    return at_least(half + splat(0.25F) / half, 1.0F);
  }
};

struct Log2 {
  static HWY_INLINE Floats apply(Floats x) {
    const auto [e, f] = normalized(x);
    // The last constant is the rounding error of `log2_of_e`.
    const Floats rest = f * hn::MulAdd(logarithm_tail(f), f * splat(log2_of_e), splat(1.925963e-08F));
    return with_logarithm_limits(e + hn::MulAdd(f, splat(log2_of_e), rest), x);
  }
};

/// log10(2) and log10(e) each come in two parts, so that the logarithm of a power of ten is exact.
struct Log10 {
  static HWY_INLINE Floats apply(Floats x) {
    const Floats log10_of_e = splat(0.434294492F);
    const auto [e, f] = normalized(x);
    const Floats tail = hn::MulAdd(logarithm_tail(f), f * log10_of_e, splat(-1.010305e-08F));
    const Floats rest = hn::MulAdd(f, log10_of_e, hn::MulAdd(f, tail, e * splat(4.60503898e-06F)));
    return with_logarithm_limits(hn::MulAdd(e, splat(0.301025390625F), rest), x);
  }
};

struct Log1p {
  static HWY_INLINE Floats apply(Floats x) {
    const Floats sum = x + splat(1.0F);
    const Integers exponent = nearest_exponent(bits_of(sum));
    // The sum has lost the low bits of x, so x and 1 are scaled separately. The scale can be 2^-128, which is computed
    // as 2^-126 / 4.
    const Integers shift = hn::ShiftLeft<23>(exponent);
    const Floats scaled_one_less_one = hn::MulSub(from_bits(bits_of(splat(4.0F)) - shift), splat(0.25F), splat(1.0F));
    const Floats fraction = from_bits(bits_of(x) - shift) + scaled_one_less_one;
    const Floats result = logarithm({hn::ConvertTo(Tag<float>(), exponent), fraction});
    return with_logarithm_limits(hn::CopySign(result, x), sum);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
