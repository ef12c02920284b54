// The trigonometric functions of f64 vectors and their inverses, valid for every input. Included once for each target.
#if defined(KILN_DOUBLE_TRIGONOMETRIC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_DOUBLE_TRIGONOMETRIC_INL_H
#undef KILN_DOUBLE_TRIGONOMETRIC_INL_H
#else
#define KILN_DOUBLE_TRIGONOMETRIC_INL_H
#endif

#include <cmath>
#include <cstdint>
#include <numbers>

#include "backend/cpu/simd/math/double_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// |x| as n pi / 2 + r, with the sine and the cosine of r. The low bits of `turns` hold n.
struct DoubleAngle {
  explicit HWY_INLINE DoubleAngle(Doubles x) {
    // The first two parts of pi / 2 have exact products with n.
    const Doubles shifted = hn::MulAdd(hn::Abs(x), splat(2 * std::numbers::inv_pi), splat(integer_shifter<double>));
    const Doubles n = shifted - splat(integer_shifter<double>);
    const Doubles rough = hn::NegMulAdd(n, splat(0x1.921fb544p+0), hn::Abs(x));
    const Doubles second = n * splat(0x1.0b4611a6p-34);
    const Doubles finer = rough - second;
    const auto [r, low] = exact_sum(finer, hn::NegMulAdd(n, splat(0x1.3198a2e037073p-69), (rough - finer) - second));
    turns = words_of(shifted);
    is_hard = hn::Or(hn::Abs(x) > splat(0x1p20), hn::Abs(r) < n * splat(0x1p-56));

    const Doubles square = r * r;
    const Doubles half = r * splat(0.5);
    const Doubles head = hn::NegMulAdd(half, r, splat(1.0));
    const Doubles odd_tail =
        polynomial(square, -0.16666666666666666, 0.008333333333333331, -0.00019841269841265017, 2.755731921930192e-06,
                   -2.5052106219521895e-08, 1.6058529572267877e-10, -7.586576588171073e-13);
    const Doubles even_tail = polynomial(square, 0.041666666666666664, -0.0013888888888887382, 2.480158729874307e-05,
                                         -2.7557317260008837e-07, 2.0876143827993133e-09, -1.1382456778061306e-11);
    sine = {r, hn::MulAdd(odd_tail, square * r, low * head)};
    cosine = {head,
              hn::MulAdd(even_tail, square * square, hn::NegMulAdd(r, low, less_product(splat(1.0) - head, half, r)))};
  }

  Words turns;
  /// A huge angle, or one very near a multiple of pi / 2, needs more digits of pi.
  hn::Mask<Tag<double>> is_hard;
  /// The low parts are up to a tenth of the high ones. Without initial values, GCC would compile a constructor
  /// that lacks the target.
  Extended sine = {splat(0.0), splat(0.0)};
  Extended cosine = sine;
};

HWY_INLINE auto has_odd_turns(Words turns) {
  return hn::RebindMask(Tag<double>(), hn::TestBit(turns, splat<std::uint64_t>(1)));
}

template <bool IsCosine>
struct DoubleSinusoid {
  static HWY_INLINE Doubles apply(Doubles x) {
    const DoubleAngle angle(x);
    const Words turns = IsCosine ? angle.turns + splat<std::uint64_t>(1) : angle.turns;
    const Doubles magnitude =
        hn::IfThenElse(has_odd_turns(turns), angle.cosine.high + angle.cosine.low, angle.sine.high + angle.sine.low);
    const Doubles sign = from_words(hn::ShiftLeft<62>(turns));
    constexpr auto exact = IsCosine ? static_cast<double (*)(double)>(::cos) : static_cast<double (*)(double)>(::sin);
    return redo_where<exact>(angle.is_hard, times_sign_of(magnitude, IsCosine ? sign : hn::Xor(sign, x)), x);
  }
};

/// `a / b`, where the low parts are tiny.
HWY_INLINE Extended extended_quotient(const Extended& a, const Extended& b) {
  const Doubles inverse = splat(1.0) / b.high;
  const Doubles quotient = a.high * inverse;
  return {quotient, hn::NegMulAdd(quotient, b.low, less_product(a.high, quotient, b.high) + a.low) * inverse};
}

struct DoubleTan {
  static HWY_INLINE Doubles apply(Doubles x) {
    const DoubleAngle angle(x);
    const Extended sine = exact_sum(angle.sine.high, angle.sine.low);
    const Extended cosine = exact_sum(angle.cosine.high, angle.cosine.low);
    const auto odd = has_odd_turns(angle.turns);
    const auto [high, low] =
        extended_quotient({hn::IfThenElse(odd, cosine.high, sine.high), hn::IfThenElse(odd, cosine.low, sine.low)},
                          {hn::IfThenElse(odd, sine.high, cosine.high), hn::IfThenElse(odd, sine.low, cosine.low)});
    const Doubles result = times_sign_of(high + low, hn::Xor(from_words(hn::ShiftLeft<63>(angle.turns)), x));
    return redo_where<static_cast<double (*)(double)>(::tan)>(angle.is_hard, result, x);
  }
};

/// `eighths * pi / 4 + angle`, for up to four eighths of a turn. The product with the first part of pi / 4 is exact.
HWY_INLINE Doubles eighth_turns_plus(Doubles eighths, const Extended& angle) {
  const auto [sum, lost] = exact_sum(eighths * splat(std::numbers::pi / 4), angle.high);
  return sum + (hn::MulAdd(eighths, splat(3.061616997868383e-17), lost) + angle.low);
}

/// asin(|x|). Where `is_steep`, it is acos(|x|) instead, computed as 2 asin(sqrt((1 - |x|) / 2)). Either has the sign
/// of `sign`.
template <class Mask>
HWY_INLINE Extended double_inverse_sine(Doubles x, Mask is_steep, Doubles sign) {
  const Doubles square = hn::IfThenElse(is_steep, hn::NegMulAdd(hn::Abs(x), splat(0.5), splat(0.5)), x * x);
  const Doubles root = hn::Sqrt(square);
  const Doubles head = hn::IfThenElse(is_steep, root + root, hn::Abs(x));
  const Doubles lost = hn::IfThenElseZero(is_steep, less_product(square, root, root) / at_least(root, 0x1p-60));
  // (asin(s) / s - 1) / s^2 for s <= 1/2, of which `even` and `odd` are the terms after the first.
  const Doubles odd = polynomial(square * square, 0.07499999999970194, 0.030381942682154585, 0.01735159966441377,
                                 0.011397750627924473, 0.0036827205427159273, -0.021077906523889477);
  const Doubles even = polynomial(square * square, 0.04464285717516313, 0.02237221569128521, 0.013980965429087154,
                                  0.010786639541055094, 0.021764090851056034, 0.03267715696372516);
  const Doubles tail = hn::MulAdd(hn::MulAdd(even, square, odd), square, splat(0.16666666666666763));
  return {times_sign_of(head, sign), times_sign_of(hn::MulAdd(head * square, tail, lost), sign)};
}

struct DoubleAsin {
  static HWY_INLINE Doubles apply(Doubles x) {
    const auto is_steep = hn::Abs(x) > splat(0.5);
    const Extended angle = double_inverse_sine(x, is_steep, hn::IfThenElseZero(is_steep, splat(-0.0)));
    return times_sign_of(eighth_turns_plus(hn::IfThenElseZero(is_steep, splat(2.0)), angle), x);
  }
};

struct DoubleAcos {
  static HWY_INLINE Doubles apply(Doubles x) {
    const auto is_steep = hn::Abs(x) > splat(0.5);
    const Doubles eighths = hn::IfThenElse(is_steep, hn::IfThenElseZero(x < splat(0.0), splat(4.0)), splat(2.0));
    return eighth_turns_plus(eighths, double_inverse_sine(x, is_steep, hn::IfThenElse(is_steep, x, hn::Neg(x))));
  }
};

/// `eighths * pi / 4` plus atan(shorter / longer), or less it where `sign` is negative. Both sides are zero or from
/// 2^-500 to 2^500, unless `longer` is 1.
HWY_INLINE Doubles angle_from_axis(Doubles eighths, Doubles sign, Doubles shorter, Doubles longer) {
  // A slope above 1/2 is measured from the diagonal instead. The difference of the sides is then exact.
  const auto is_diagonal = shorter + shorter > longer;
  const Doubles rise = times_sign_of(shorter - hn::IfThenElseZero(is_diagonal, longer), sign);
  const Extended run = exact_sum(at_least(longer, 0x1p-500), hn::IfThenElseZero(is_diagonal, shorter));
  const Doubles inverse = splat(1.0) / run.high;
  const Doubles t = rise * inverse;
  const Doubles lost = hn::NegMulAdd(t, run.low, less_product(rise, t, run.high)) * inverse;
  // (atan(t) / t - 1) / t^2 for |t| <= 1/2, of which `even` and `odd` are the terms after the first.
  const Doubles square = t * t;
  const Doubles odd = polynomial(square * square, 0.19999999999905685, 0.11111110667916878, 0.07692076730780285,
                                 0.05858471478521062, 0.04188440185123007, 0.01013665971921634);
  const Doubles even = polynomial(square * square, -0.14285714276592817, -0.0909089643731431, -0.06663837652561515,
                                  -0.05122732023024186, -0.027464567561196432);
  const Doubles tail = hn::MulAdd(hn::MulAdd(even, square, odd), square, splat(-0.33333333333332993));
  return eighth_turns_plus(eighths + hn::IfThenElseZero(is_diagonal, hn::CopySignToAbs(splat(1.0), sign)),
                           {t, hn::MulAdd(t * square, tail, hn::NegMulAdd(lost, square, lost))});
}

struct DoubleAtan {
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles a = at_most(hn::Abs(x), 0x1p60);
    const auto is_steep = a > splat(1.0);
    const Doubles angle =
        angle_from_axis(hn::IfThenElseZero(is_steep, splat(2.0)), splat(1.0) - a, at_most(a, 1.0), at_least(a, 1.0));
    return hn::CopySign(angle, x);
  }
};

struct DoubleAtan2 {
  static HWY_INLINE Doubles apply(Doubles y, Doubles x) {
    const auto is_steep = hn::Abs(y) > hn::Abs(x);
    const Doubles shorter = hn::IfThenElse(is_steep, hn::Abs(x), hn::Abs(y));
    const Doubles longer = hn::IfThenElse(is_steep, hn::Abs(y), hn::Abs(x));
    const auto is_extreme = hn::Or(longer > splat(0x1p500), hn::And(splat(0.0) < shorter, shorter < splat(0x1p-500)));
    const Doubles eighths = splat(2.0) - hn::IfThenZeroElse(is_steep, hn::CopySignToAbs(splat(2.0), x));
    const Doubles angle = angle_from_axis(eighths, hn::IfThenElse(is_steep, hn::Neg(x), x), shorter, longer);
    return redo_where<static_cast<double (*)(double, double)>(::atan2)>(is_extreme, hn::CopySign(angle, y), y, x);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
