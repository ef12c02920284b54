// The trigonometric functions of f32 vectors and their inverses, valid for every input. Included once for each target.
#if defined(KILN_TRIGONOMETRIC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_TRIGONOMETRIC_INL_H
#undef KILN_TRIGONOMETRIC_INL_H
#else
#define KILN_TRIGONOMETRIC_INL_H
#endif

#include <cmath>
#include <numbers>

#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

// pi / 2 as a sum of floats.
inline constexpr float half_pi_high = 1.5707964F;
inline constexpr float half_pi_middle = -4.371139e-08F;
inline constexpr float half_pi_low = -1.7151245e-15F;

/// Computes x - n pi / 2 for n below 2^21, for which the product with the first constant is exact.
struct LessQuarterTurns {
  static HWY_INLINE Doubles apply(Doubles x, Doubles n) {
    return x - n * splat(0x1.921fb544p+0) - n * splat(0x1.0b4611a626331p-34);
  }
};

/// A range-reduced angle: `count * pi / 2 + rest`. Only the low bits of `count` are meaningful.
struct QuarterTurns {
  Integers count;
  Floats rest;
};

/// Up to this angle, `quarter_turns` is accurate enough to leave a rest of at most 0.89.
inline constexpr float largest_reduced_angle = 0x1p20F;

HWY_INLINE QuarterTurns quarter_turns(Floats x) {
  const Floats shifted = hn::MulAdd(x, splat(0.636619772F), splat(integer_shifter<float>));
  const Floats n = shifted - splat(integer_shifter<float>);
  if constexpr (!has_fused_multiply_add) return {bits_of(shifted), in_doubles<LessQuarterTurns>(x, n)};
  const Floats rough = hn::NegMulAdd(n, splat(half_pi_high), x);
  return {bits_of(shifted), hn::NegMulAdd(n, splat(half_pi_low), hn::NegMulAdd(n, splat(half_pi_middle), rough))};
}

HWY_INLINE auto is_odd(Integers count) { return hn::RebindMask(Tag<float>(), hn::TestBit(count, splat(1))); }

HWY_INLINE Floats sine_of(const QuarterTurns& angle) {
  const Floats magnitude = hn::IfThenElse(is_odd(angle.count), small_cosine(angle.rest), small_sine(angle.rest));
  return times_sign_of(magnitude, from_bits(hn::ShiftLeft<30>(angle.count)));
}

/// Returns `result`, except in the lanes whose angle is too large for `quarter_turns`.
template <double (*Exact)(double)>
HWY_INLINE Floats with_huge_angles(Floats result, Floats x) {
  return redo_where<Exact>(hn::Abs(x) > splat(largest_reduced_angle), result, x);
}

struct Sin {
  /// With fused multiply-add it subtracts half turns, and so needs only one polynomial. Without it, that polynomial
  /// would round too often.
  static HWY_INLINE Floats apply(Floats x) {
    if constexpr (!has_fused_multiply_add)
      return with_huge_angles<::sin>(times_sign_of(sine_of(quarter_turns(hn::Abs(x))), x), x);
    const Floats shifted = hn::MulAdd(x, splat(std::numbers::inv_pi_v<float>), splat(integer_shifter<float>));
    const Floats n = shifted - splat(integer_shifter<float>);
    const Floats rough = hn::NegMulAdd(n, splat(3.1415925F), x);
    // Each step subtracts +0 where n is zero, so that -0 stays -0.
    const Floats r = hn::NegMulAdd(n, splat(1.509958e-07F), rough) - hn::MulAdd(n, splat(2 * half_pi_low), splat(0.0F));
    const Floats square = r * r;
    // sin(r) for |r| <= 1.615. The coefficients are adjusted so that the rounded result is 1 at pi / 2, and never more.
    // Adding zero to the cube keeps the sign of sin(-0).
    const Floats sine = hn::MulAdd(polynomial(square, -0.166666538F, 0.0083329184F, -0.00019799883F, 2.58655496e-06F),
                                   hn::MulAdd(square, r, splat(0.0F)), r);
    return with_huge_angles<::sin>(hn::Xor(sine, from_bits(hn::ShiftLeft<31>(bits_of(shifted)))), x);
  }
};

struct Cos {
  /// The sine's one polynomial would not do, for its last bit wavers near 1, where the cosine of every small angle is.
  static HWY_INLINE Floats apply(Floats x) {
    const QuarterTurns angle = quarter_turns(hn::Abs(x));
    return with_huge_angles<::cos>(sine_of({angle.count + splat(1), angle.rest}), x);
  }
};

struct Tan {
  static HWY_INLINE Floats apply(Floats x) {
    const QuarterTurns angle = quarter_turns(hn::Abs(x));
    const Floats sine = small_sine(angle.rest);
    const Floats cosine = small_cosine(angle.rest);
    const auto odd = is_odd(angle.count);
    const Floats quotient = hn::IfThenElse(odd, hn::Neg(cosine), sine) / hn::IfThenElse(odd, sine, cosine);
    return with_huge_angles<::tan>(times_sign_of(quotient, x), x);
  }
};

/// `quarters * pi / 2 - (head + tail)` for a small whole number of quarters.
HWY_INLINE Floats quarter_turns_less(Floats quarters, Floats head, Floats tail) {
  return hn::MulSub(quarters, splat(half_pi_high), head) + hn::MulSub(quarters, splat(half_pi_middle), tail);
}

/// `head + tail` is asin(|x|). If `is_steep`, it is acos(|x|) instead, computed as 2 asin(sqrt((1 - |x|) / 2)).
struct InverseSine {
  explicit HWY_INLINE InverseSine(Floats x) : is_steep(hn::Abs(x) > splat(0.5F)) {
    const Floats square = hn::IfThenElse(is_steep, hn::NegMulAdd(hn::Abs(x), splat(0.5F), splat(0.5F)), x * x);
    head = hn::IfThenElse(is_steep, hn::Sqrt(square) * splat(2.0F), hn::Abs(x));
    // (asin(s) / s - 1) / s^2 for s <= 1/2
    tail = head * square * polynomial(square, 0.16666754F, 0.07495252F, 0.04547604F, 0.024152093F, 0.042211797F);
  }

  hn::Mask<Tag<float>> is_steep;
  Floats head;
  Floats tail;
};

struct Asin {
  static HWY_INLINE Floats apply(Floats x) {
    const auto [is_steep, head, tail] = InverseSine(x);
    return times_sign_of(hn::IfThenElse(is_steep, quarter_turns_less(splat(1.0F), head, tail), head + tail), x);
  }
};

struct Acos {
  static HWY_INLINE Floats apply(Floats x) {
    const auto [is_steep, head, tail] = InverseSine(x);
    const Floats gentle = quarter_turns_less(splat(1.0F), times_sign_of(head, x), times_sign_of(tail, x));
    const Floats steep = hn::IfThenElse(x < splat(0.0F), quarter_turns_less(splat(2.0F), head, tail), head + tail);
    return hn::IfThenElse(is_steep, steep, gentle);
  }
};

/// atan(t) - t for |t| <= 1.
HWY_INLINE Floats arctangent_tail(Floats t) {
  return t * (t * t) *
         polynomial(t * t, -0.333333F, 0.19998531F, -0.14264043F, 0.10951064F, -0.083999395F, 0.05789356F,
                    -0.031110168F, 0.010876211F, -0.0017845817F);
}

struct Atan {
  static HWY_INLINE Floats apply(Floats x) {
    const Floats one = splat(1.0F);
    const auto is_steep = hn::Abs(x) > one;
    const Floats t = hn::IfThenElse(is_steep, one / hn::Abs(x), hn::Abs(x));
    const Floats tail = arctangent_tail(t);
    return times_sign_of(hn::IfThenElse(is_steep, quarter_turns_less(one, t, tail), t + tail), x);
  }
};

struct Atan2 {
  static HWY_INLINE Floats apply(Floats y, Floats x) {
    const Floats one = splat(1.0F);
    const auto is_steep = hn::Abs(y) > hn::Abs(x);
    const Floats shorter = hn::Abs(hn::IfThenElse(is_steep, x, y));
    const Floats longer = hn::Abs(hn::IfThenElse(is_steep, y, x));
    // Neither 0 / 0 nor inf / inf has a value. Two zeros count as lying on the axis, and two infinities on the
    // diagonal.
    const Floats slope = shorter / hn::IfThenElse(longer == splat(0.0F), one, longer);
    const auto diagonal = hn::And(shorter == longer, longer > one);
    // The angle is measured from the nearest axis. A positive t is subtracted from that axis's angle, and a negative
    // one is added.
    const Floats direction = hn::IfThenElse(is_steep, x, hn::Neg(x));
    const Floats t = times_sign_of(hn::IfThenElse(diagonal, one, slope), direction);
    const Floats quarters = hn::IfThenElse(is_steep, one, one - hn::CopySignToAbs(one, x));
    return hn::CopySign(quarter_turns_less(quarters, t, arctangent_tail(t)), y);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
