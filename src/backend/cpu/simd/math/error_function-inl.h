// erf and erfc of f32 vectors, valid for every input. Included once for each target.
#if defined(KILN_ERROR_FUNCTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_ERROR_FUNCTION_INL_H
#undef KILN_ERROR_FUNCTION_INL_H
#else
#define KILN_ERROR_FUNCTION_INL_H
#endif

#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

struct Erf {
  static HWY_INLINE Floats apply(Floats x) {
    const Floats one = splat(1.0F);
    // erf(x) / x - 1 for |x| <= 1
    const Floats tail = polynomial(x * x, 0.12837917F, -0.37612626F, 0.11283579F, -0.026853347F, 0.005187162F,
                                   -0.0007997853F, 7.806903e-05F);
    // log2(erfc(|x|)) for |x| from 1 to 4, beyond which erf rounds to 1. This fit and the next minimize the error in
    // erf itself.
    const Floats power = polynomial(at_most(hn::Abs(x), 4.0F) - one, -2.6684167F, -3.807215F, -1.216503F, -0.059225854F,
                                    0.013057148F, -0.0016708013F);
    const Floats shifted = power + splat(integer_shifter<float>);
    const Floats r = power - (shifted - splat(integer_shifter<float>));
    // 2^r for |r| <= 1/2
    const Floats mantissa = polynomial(r, 1.0F, 0.693147F, 0.24022247F, 0.055507112F, 0.009671294F, 0.0013269406F);
    const Floats complement = from_bits(bits_of(mantissa) + hn::ShiftLeft<23>(bits_of(shifted)));
    return hn::IfThenElse(hn::Abs(x) > one, hn::CopySignToAbs(one - complement, x), hn::MulAdd(tail, x, x));
  }
};

/// e^(-x^2) for |x| below 12. Rounding x^2 would cost up to a hundred ULP, so the reduced argument is computed without
/// rounding it.
HWY_INLINE Exponential split_gaussian(Floats x) {
  const Floats shifter = splat(integer_shifter<float>);
  const Floats shifted = hn::NegMulAdd(x * x, splat(log2_of_e), shifter);
  const Floats n = shifted - shifter;
  const Floats head = from_bits(hn::And(bits_of(x), splat(~0xFFF)));
  const Floats rest = has_fused_multiply_add ? hn::NegMulAdd(x, x, n * splat(-ln2_high))
                                             : n * splat(-ln2_high) - head * head - (x - head) * (x + head);
  return {bits_of(shifted) - bits_of(shifter), small_expm1(hn::NegMulAdd(n, splat(ln2_low), rest))};
}

struct Erfc {
  static HWY_INLINE Floats apply(Floats x) {
    // As in `Exp`, lanes whose result underflows to zero are computed for an input of 0 instead.
    const auto vanishes = hn::Abs(x) > splat(10.06F);
    const Floats a = hn::IfThenZeroElse(vanishes, hn::Abs(x));
    const Exponential gaussian = split_gaussian(a);
    // erfc(a) e^(a^2) = 1 / (sqrt(pi) a + p / q), a form in which the rounding errors of p and q fade as a grows.
    const Floats p = polynomial(a, 1.0F, 0.6464806F, 0.22881454F, 0.033900406F, 4.9553146e-06F);
    const Floats q = polynomial(a, 1.0F, 1.2905543F, 0.78680605F, 0.25574362F, 0.03843279F);
    const Floats quotient = hn::MulAdd(gaussian.fraction, q, q) / hn::MulAdd(splat(1.7724539F) * a, q, p);
    const Floats tail = hn::IfThenZeroElse(vanishes, times_power_of_two(quotient, gaussian.exponent));
    return hn::IfThenElse(x < splat(0.0F), splat(2.0F) - tail, tail);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
