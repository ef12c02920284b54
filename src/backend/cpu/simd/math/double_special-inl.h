// The sine, cosine and error functions of f64 vectors, valid for every input. Included once for each target.
#if defined(KILN_DOUBLE_SPECIAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_DOUBLE_SPECIAL_INL_H
#undef KILN_DOUBLE_SPECIAL_INL_H
#else
#define KILN_DOUBLE_SPECIAL_INL_H
#endif

#include <cmath>
#include <numbers>

#include "backend/cpu/simd/math/double_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

template <bool IsCosine>
struct DoubleSinusoid {
  static HWY_INLINE Doubles apply(Doubles x) {
    // Range reduction: |x| = n pi / 2 + r + low. The first two parts of pi / 2 have exact products with n.
    const Doubles shifted = hn::MulAdd(hn::Abs(x), splat(2 * std::numbers::inv_pi), splat(integer_shifter<double>));
    const Doubles n = shifted - splat(integer_shifter<double>);
    const Doubles rough = hn::NegMulAdd(n, splat(0x1.921fb544p+0), hn::Abs(x));
    const Doubles second = n * splat(0x1.0b4611a6p-34);
    const Doubles finer = rough - second;
    const Doubles lost = hn::NegMulAdd(n, splat(0x1.3198a2e037073p-69), (rough - finer) - second);
    const Doubles r = finer + lost;
    const Doubles low = (finer - r) + lost;

    const Doubles square = r * r;
    const Doubles half_square = square * splat(0.5);
    const Doubles head = splat(1.0) - half_square;
    const Doubles odd_tail =
        polynomial(square, -0.16666666666666666, 0.008333333333333331, -0.00019841269841265017, 2.755731921930192e-06,
                   -2.5052106219521895e-08, 1.6058529572267877e-10, -7.586576588171073e-13);
    const Doubles even_tail = polynomial(square, 0.041666666666666664, -0.0013888888888887382, 2.480158729874307e-05,
                                         -2.7557317260008837e-07, 2.0876143827993133e-09, -1.1382456778061306e-11);
    const Doubles sine = r + hn::MulAdd(odd_tail, square * r, low * head);
    const Doubles cosine =
        head + hn::MulAdd(even_tail, square * square, hn::NegMulAdd(r, low, (splat(1.0) - head) - half_square));

    const Words turns = words_of(shifted) + splat<std::uint64_t>(IsCosine ? 1 : 0);
    const auto is_odd = hn::RebindMask(Tag<double>(), hn::TestBit(turns, splat<std::uint64_t>(1)));
    const Doubles signs =
        IsCosine ? from_words(hn::ShiftLeft<62>(turns)) : hn::Xor(from_words(hn::ShiftLeft<62>(turns)), x);
    const Doubles result = hn::Xor(hn::IfThenElse(is_odd, cosine, sine), hn::And(signs, splat(-0.0)));

    // A huge angle, or one very near a multiple of pi / 2, needs more digits of pi.
    const auto is_hard = hn::Or(hn::Abs(x) > splat(0x1p20), hn::Abs(r) < n * splat(0x1p-56));
    constexpr auto exact = IsCosine ? static_cast<double (*)(double)>(::cos) : static_cast<double (*)(double)>(::sin);
    return redo_where<exact>(is_hard, result, x);
  }
};

/// erfc(|x|), as e^(-a^2) / (1 + 2a) times a factor near 1 that is a polynomial in (a - 4) / (a + 4).
HWY_INLINE Doubles double_error_tail(Doubles x) {
  const Doubles a = at_most(hn::Abs(x), 27.3);
  const Doubles t = (a - splat(4.0)) / (a + splat(4.0));
  const Doubles even =
      polynomial(t * t, 0.2329951186255525, 0.015379652102619584, -0.10103906603629606, -0.0663303658123792,
                 -0.016197734056285586, -0.0007577732960297468, 0.0001506216953068026, -1.1222056567542861e-05,
                 2.9383252186026087e-07, 7.460780257001613e-08, -1.7887124945071396e-08, 1.8232502650683418e-09);
  const Doubles odd =
      polynomial(t * t, -0.13962111684056253, 0.06809705425469356, 0.09373283499831789, 0.037167515537983954,
                 0.005031969973698179, -0.00019925667239225933, -2.439928758861139e-05, 5.70988261845246e-06,
                 -8.256003068577494e-07, 1.1014538107239169e-07, -1.4098981967735139e-08, 1.2495096223529886e-09);
  // `head` has an exact square. The rest of a^2 is below 2^-15, so three terms of the series give its exponential.
  const Doubles head = from_words(hn::ShiftLeft<27>(hn::ShiftRight<27>(words_of(a))));
  const Doubles rest = (head - a) * (head + a);
  const Doubles excess = hn::MulAdd(odd, t, even);
  const Doubles growth = rest * polynomial(rest, 1.0, 0.5, 1.0 / 6);
  const Doubles gaussian = DoubleExp::apply(hn::Neg(head * head));
  return hn::MulAdd(gaussian, hn::MulAdd(excess, growth, growth) + excess, gaussian) /
         hn::MulAdd(a, splat(2.0), splat(1.0));
}

/// erf(x) for |x| up to 1.
HWY_INLINE Doubles small_double_erf(Doubles x) {
  const Doubles tail = polynomial(
      x * x, 0.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792, 0.0052239776248180145,
      -0.000854832698083379, 0.0001205533111164271, -1.4925595266831182e-05, 1.6461000484121368e-06,
      -1.6350312701054695e-07, 1.4659775274047436e-08, -1.1372848856791674e-09, 5.957176147748911e-11);
  return hn::MulAdd(tail, x, x);
}

struct DoubleErf {
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles large = splat(1.0) - double_error_tail(at_most(hn::Abs(x), 6.0));
    return hn::IfThenElse(hn::Abs(x) > splat(1.0), hn::CopySignToAbs(large, x), small_double_erf(x));
  }
};

struct DoubleErfc {
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles tail = double_error_tail(x);
    const Doubles large = hn::IfThenElse(x < splat(0.0), splat(2.0) - tail, tail);
    return hn::IfThenElse(hn::Abs(x) < splat(0.75), splat(1.0) - small_double_erf(x), large);
  }
};

struct DoubleGelu {
  /// Uses the same formula as `Gelu`. Clamping |x| avoids the product of an infinity and a zero.
  static HWY_INLINE Doubles apply(Doubles x) {
    const Doubles a = at_most(hn::Abs(x), 40.0);
    const Doubles tail = double_error_tail(a * splat(std::numbers::sqrt2 / 2));
    return hn::NegMulAdd(a * splat(0.5), tail, at_least(x, -0.0));
  }
};

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
