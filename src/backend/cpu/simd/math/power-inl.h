// pow and hypot of f32 and f64 vectors, with the special cases of the C functions. Included once for each target.
#if defined(KILN_POWER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_POWER_INL_H
#undef KILN_POWER_INL_H
#else
#define KILN_POWER_INL_H
#endif

#include <limits>

#include "backend/cpu/simd/math/double_math-inl.h"
#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Computes (2^e (1 + f))^y in f64. The logarithm's error is multiplied by up to 150, so it needs ten more bits than
/// f32 has.
struct PositivePower {
  static HWY_INLINE Doubles apply(Doubles e, Doubles f, Doubles y) {
    // log2(1 + f) / f. Evaluating the even and odd terms separately halves the dependency chain.
    const Doubles even = polynomial(f * f, 1.442695040870874, 0.4808983601795971, 0.28853739404570194,
                                    0.20617284374774159, 0.15878341142991634, 0.1449511805416401, 0.07553902128763075);
    const Doubles odd = polynomial(f * f, -0.7213475209632451, -0.36067365530331896, -0.24045433721171972,
                                   -0.18027103459560304, -0.1434901145230058, -0.1414497927499139);
    const Doubles power = at_least(at_most(y * hn::MulAdd(hn::MulAdd(odd, f, even), f, e), 200.0), -200.0);
    const Doubles shifted = power + splat(integer_shifter<double>);
    const Doubles r = power - (shifted - splat(integer_shifter<double>));
    // 2^r for |r| <= 1/2
    return polynomial(r, 1.0, 0.6931471805599455, 0.24022650922288769, 0.05550410883909621, 0.009618056678524643,
                      0.0013333502386162779, 0.00015461444698569137, 1.5297323760701082e-05) *
           two_to_shifted(shifted);
  }
};

/// x^y from `power`, which is |x|^y unless |x| is 1 or y is 0.
template <class V, class T = hn::TFromV<V>>
HWY_INLINE V with_power_limits(V power, V x, V y) {
  using Limits = std::numeric_limits<T>;
  const V zero = splat(T{0});
  const V one = splat(T{1});
  const V magnitude = hn::IfThenElse(hn::Or(hn::Abs(x) == one, y == zero), one, power);
  const auto is_whole = hn::Floor(y) == y;
  const V half = y * splat(T{0.5});
  const V of_whole = hn::IfThenElse(hn::Floor(half) == half, magnitude, times_sign_of(magnitude, x));
  const auto is_complex = hn::And((x < zero), (x > splat(-Limits::infinity())));
  return hn::IfThenElse(is_whole, of_whole, hn::IfThenElse(is_complex, splat(Limits::quiet_NaN()), magnitude));
}

struct Pow {
  static HWY_INLINE Floats apply(Floats x, Floats y) {
    const Floats base = hn::Abs(x);
    const auto [e, f] = normalized(base);
    return with_power_limits(in_doubles<PositivePower>(with_logarithm_limits(e, base), f, y), x, y);
  }
};

/// The logarithm to about 65 bits, because `DoublePow` multiplies its error by up to 745.
HWY_INLINE Extended extended_logarithm(const DoubleNormalized& x) {
  const auto [e, f] = x;
  // log(1 + f) = 2 atanh(s) = 2 s + s^3 k. What rounding s loses is put back with the derivative of that.
  const Doubles s = f / (f + splat(2.0));
  const Doubles twice = s + s;
  const Doubles lost = less_product(f - twice, s, f) / (s + splat(1.0));
  const Doubles square = s * s;
  const Doubles square_excess = less_product(square, s, s);
  const Doubles cube = square * s;
  const Doubles cube_excess = hn::MulAdd(square_excess, s, less_product(cube, square, s));
  // (k - 2/3) / s^2 for |s| <= 0.1716
  const Doubles tail =
      polynomial(square, 0.3999999999999998, 0.28571428571443797, 0.22222222217805654, 0.18181818841745853,
                 0.15384558590069441, 0.13336258217844585, 0.11675906705277023, 0.11980730227078691);
  const Doubles k = hn::MulAdd(square, tail, splat(2.0 / 3));
  // The last constant is the rounding error of 2/3.
  const Doubles k_excess = less_product(k - splat(2.0 / 3), square, tail) +
                           hn::MulSub(square_excess, splat(0.4), splat(3.700743415417188e-17));

  const auto [head, head_low] = exact_sum(e * splat(double_ln2_high), twice);
  const Doubles high = hn::MulAdd(cube, k, head);
  const Doubles excess = hn::MulAdd(cube, k_excess, hn::MulAdd(cube_excess, k, less_product(high - head, cube, k)));
  return {high, hn::MulAdd(e, splat(double_ln2_low), head_low + lost) - excess};
}

struct DoublePow {
  /// Computes e^(y log |x|). For a power that f64 can hold, the error before the last rounding is below half a unit, so
  /// that power is exact.
  static HWY_INLINE Doubles apply(Doubles x, Doubles y) {
    const Doubles base = hn::Abs(x);
    const auto [high, low] = extended_logarithm(normalized(base));
    const Doubles product = y * with_logarithm_limits(high, base);
    const Doubles product_low =
        hn::IfThenElseZero(hn::Abs(product) < splat(746.0), hn::MulSub(y, low, less_product(product, y, high)));

    const auto [shifted, n, r_high] = DoubleDoublings(at_least(at_most(product, 710.0), -746.0), wide_bias);
    const Doubles r_low = hn::NegMulAdd(n, splat(double_ln2_low), product_low);
    const Doubles r = r_high + r_low;
    const auto [head, lost] = exact_sum(splat(1.0), r_high);
    const Doubles mantissa = head + hn::MulAdd(exponential_tail(r), r * r, lost + r_low);
    return with_power_limits(times_wide_power(mantissa * splat(wide_unit), shifted), x, y);
  }
};

/// If either side is infinite the length is infinite, even if the other side is NaN.
template <class V>
HWY_INLINE V with_infinite_sides(V length, V a, V b) {
  const V infinity = splat(std::numeric_limits<hn::TFromV<V>>::infinity());
  return hn::IfThenElse(hn::Or(hn::Abs(a) == infinity, hn::Abs(b) == infinity), infinity, length);
}

struct Hypot {
  static HWY_INLINE Floats apply(Floats a, Floats b) {
    // Scaling by a power of two, which is exact, keeps the larger square from overflowing or underflowing.
    const Floats size = hn::Abs(a) + hn::Abs(b);
    const Integers shift = hn::ShiftLeft<23>(
        hn::Min(hn::Max(hn::ShiftRight<23>(bits_of(hn::Abs(size))) - splat(127), splat(-126)), splat(126)));
    const Floats scale = from_bits(bits_of(splat(1.0F)) - shift);
    const Floats x = a * scale;
    const Floats y = b * scale;
    return with_infinite_sides(hn::Sqrt(x * x + y * y) * from_bits(bits_of(splat(1.0F)) + shift), a, b);
  }
};

struct DoubleHypot {
  static HWY_INLINE Doubles apply(Doubles a, Doubles b) {
    const auto a_is_longer = hn::Abs(a) > hn::Abs(b);
    const Doubles longer = hn::IfThenElse(a_is_longer, hn::Abs(a), hn::Abs(b));
    const Doubles unit =
        hn::And(at_least(at_most(longer, 0x1p1022), 0x1p-1022), splat(std::numeric_limits<double>::infinity()));
    const Doubles scale = from_words(words_of(splat(0x1p1023)) - words_of(unit));
    const Doubles x = longer * scale;
    const Doubles y = hn::IfThenElse(a_is_longer, b, a) * scale;
    // One step of Newton's method, from squares that are not rounded, removes the error of their sum.
    const Doubles x_square = x * x;
    const Doubles root = hn::Sqrt(hn::MulAdd(y, y, x_square));
    const Doubles square = root * root;
    const Doubles excess =
        less_product(square - x_square, y, y) + (less_product(x_square, x, x) - less_product(square, root, root));
    return with_infinite_sides((root - excess / at_least(root + root, 0x1p-60)) * unit, a, b);
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
