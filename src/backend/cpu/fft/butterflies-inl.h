// The butterflies of the Fourier transform, on panels. Included once for each target.
#if defined(KILN_BUTTERFLIES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_BUTTERFLIES_INL_H
#undef KILN_BUTTERFLIES_INL_H
#else
#define KILN_BUTTERFLIES_INL_H
#endif

#include <cstdint>
#include <numbers>

#include "backend/cpu/fft/passes.h"
#include "backend/cpu/fft/roots.h"
#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// One entry of a panel.
template <class T>
struct Entry {
  static constexpr std::int64_t size = 2 * lanes<T>;

  static HWY_INLINE Entry at(const T* from) { return {load(from), load(from + lanes<T>)}; }
  static HWY_INLINE Entry repeating(const T* number) { return {splat(number[0]), splat(number[1])}; }
  HWY_INLINE void write(T* to) const {
    store<T>(re, to);
    store<T>(im, to + lanes<T>);
  }

  HWY_INLINE Entry operator+(const Entry& b) const { return {hn::Add(re, b.re), hn::Add(im, b.im)}; }
  HWY_INLINE Entry operator-(const Entry& b) const { return {hn::Sub(re, b.re), hn::Sub(im, b.im)}; }
  HWY_INLINE Entry operator*(const Entry& b) const {
    return {hn::NegMulAdd(im, b.im, hn::Mul(re, b.re)), hn::MulAdd(im, b.re, hn::Mul(re, b.im))};
  }
  HWY_INLINE Entry plus_i(const Entry& b) const { return {hn::Sub(re, b.im), hn::Add(im, b.re)}; }
  HWY_INLINE Entry minus_i(const Entry& b) const { return {hn::Add(re, b.im), hn::Sub(im, b.re)}; }
  HWY_INLINE Entry times(T factor) const { return {hn::Mul(re, splat(factor)), hn::Mul(im, splat(factor))}; }
  HWY_INLINE Entry plus_times(const Entry& b, T factor) const {
    return {hn::MulAdd(b.re, splat(factor), re), hn::MulAdd(b.im, splat(factor), im)};
  }
  HWY_INLINE Entry minus_times(const Entry& b, T factor) const {
    return {hn::NegMulAdd(b.re, splat(factor), re), hn::NegMulAdd(b.im, splat(factor), im)};
  }

  Vector<T> re = {};
  Vector<T> im = {};
};

/// The operands and results of one butterfly. It reads all the former before it writes any of the latter.
template <class T, bool Twiddled>
struct Legs {
  HWY_INLINE Entry<T> get(std::int64_t j) const {
    return Entry<T>::at(from + j * (Twiddled ? stride : Entry<T>::size));
  }
  HWY_INLINE void put(std::int64_t k, const Entry<T>& value) const {
    (Twiddled && k > 0 ? value * Entry<T>::repeating(twiddles + 2 * (k - 1)) : value).write(to + k * stride);
  }

  const T* from;
  T* to;
  std::int64_t stride;
  const T* twiddles;
};

/// Writes the transform of four entries to the results 0, `spacing`, `2 * spacing` and `3 * spacing`.
template <class T, bool Twiddled>
HWY_INLINE void butterfly4(const Legs<T, Twiddled>& legs, int spacing, const Entry<T>& a, const Entry<T>& b,
                           const Entry<T>& c, const Entry<T>& d) {
  legs.put(0, (a + c) + (b + d));
  legs.put(2 * spacing, (a + c) - (b + d));
  legs.put(spacing, (a - c).minus_i(b - d));
  legs.put(3 * spacing, (a - c).plus_i(b - d));
}

template <class T, bool Twiddled>
HWY_INLINE void butterfly8(const Legs<T, Twiddled>& legs) {
  constexpr T root_half = std::numbers::sqrt2_v<T> / 2;
  Entry<T> sums[4];
  Entry<T> gaps[4];
  KILN_UNROLLED
  for (int j = 0; j < 4; ++j) {
    sums[j] = legs.get(j) + legs.get(j + 4);
    gaps[j] = legs.get(j) - legs.get(j + 4);
  }
  butterfly4(legs, 2, sums[0], sums[1], sums[2], sums[3]);
  const Entry<T> across = gaps[1] - gaps[3];
  const Entry<T> along = gaps[1] + gaps[3];
  legs.put(1, gaps[0].minus_i(gaps[2]).plus_times(across.minus_i(along), root_half));
  legs.put(5, gaps[0].minus_i(gaps[2]).minus_times(across.minus_i(along), root_half));
  legs.put(7, gaps[0].plus_i(gaps[2]).plus_times(across.plus_i(along), root_half));
  legs.put(3, gaps[0].plus_i(gaps[2]).minus_times(across.plus_i(along), root_half));
}

/// Opposite operands share their cosines and sines, and so do opposite results. `Radix` is `radix`, or 0 for a loop
/// that serves any.
template <int Radix, class T, bool Twiddled>
HWY_INLINE void odd_butterfly(const Legs<T, Twiddled>& legs, std::int64_t radix, const T* roots, Entry<T>* sums,
                              Entry<T>* gaps) {
  const std::int64_t half = radix / 2;
  const Entry<T> first = legs.get(0);
  Entry<T> total = first;
  for (std::int64_t j = 0; j < half; ++j) {
    sums[j] = legs.get(j + 1) + legs.get(radix - 1 - j);
    gaps[j] = legs.get(j + 1) - legs.get(radix - 1 - j);
    total = total + sums[j];
  }
  legs.put(0, total);
  const auto put_pair = [&](std::int64_t k) HWY_ATTR {
    Entry<T> even = first.plus_times(sums[0], roots[2 * k]);
    Entry<T> odd = gaps[0].times(roots[2 * k + 1]);
    for (std::int64_t j = 1, turn = k; j < half; ++j) {
      turn += turn + k < radix ? k : k - radix;
      even = even.plus_times(sums[j], roots[2 * turn]);
      odd = odd.plus_times(gaps[j], roots[2 * turn + 1]);
    }
    legs.put(k, even.minus_i(odd));
    legs.put(radix - k, even.plus_i(odd));
  };
  if constexpr (Radix == 0) {
    for (std::int64_t k = 1; k <= half; ++k) put_pair(k);
  } else {
    KILN_UNROLLED
    for (std::int64_t k = 1; k <= Radix / 2; ++k) put_pair(k);
  }
}

/// A `Twiddled` pass runs in place. The other is the last, and writes `out` in the order of the frequencies.
template <int Radix, bool Twiddled, class T>
HWY_NOINLINE HWY_FLATTEN void run_pass(const ButterflyPasses<T>& plan, const ButterflyPass<T>& pass, T* work, T* out) {
  const std::int64_t radix = Radix == 0 ? pass.radix : Radix;
  const T* roots = parts_of(pass.roots);
  Entry<T> sums[(Radix == 0 ? largest_radix : Radix) / 2];
  Entry<T> gaps[(Radix == 0 ? largest_radix : Radix) / 2];
  const auto butterfly = [&](const Legs<T, Twiddled>& legs) HWY_ATTR {
    if constexpr (Radix == 2) {
      const Entry<T> gap = legs.get(0) - legs.get(1);
      legs.put(0, legs.get(0) + legs.get(1));
      legs.put(1, gap);
    } else if constexpr (Radix == 4) {
      butterfly4(legs, 1, legs.get(0), legs.get(1), legs.get(2), legs.get(3));
    } else if constexpr (Radix == 8) {
      butterfly8(legs);
    } else {
      odd_butterfly<Radix>(legs, radix, roots, sums, gaps);
    }
  };
  if constexpr (Twiddled) {
    const std::int64_t stride = pass.span * Entry<T>::size;
    const T* first_twiddles = parts_of(pass.twiddles);
    for (const T* end = work + plan.length * Entry<T>::size; work < end; work += radix * stride) {
      const T* twiddles = first_twiddles;
      for (T* at = work; at < work + stride; at += Entry<T>::size, twiddles += 2 * (radix - 1)) {
        butterfly({at, at, stride, twiddles});
      }
    }
  } else {
    const std::int64_t stride = std::ssize(plan.places) * Entry<T>::size;
    for (const std::int64_t place : plan.places) {
      butterfly({work, out + place * Entry<T>::size, stride, nullptr});
      work += radix * Entry<T>::size;
    }
  }
}

template <bool Twiddled, class T>
HWY_INLINE void run_pass_of_any_radix(const ButterflyPasses<T>& plan, const ButterflyPass<T>& pass, T* work, T* out) {
  switch (pass.radix) {
    case 2:
      return run_pass<2, Twiddled>(plan, pass, work, out);
    case 3:
      return run_pass<3, Twiddled>(plan, pass, work, out);
    case 4:
      return run_pass<4, Twiddled>(plan, pass, work, out);
    case 5:
      return run_pass<5, Twiddled>(plan, pass, work, out);
    case 7:
      return run_pass<7, Twiddled>(plan, pass, work, out);
    case 8:
      return run_pass<8, Twiddled>(plan, pass, work, out);
    default:
      return run_pass<0, Twiddled>(plan, pass, work, out);
  }
}

template <class T>
void transform_panel(const ButterflyPasses<T>& plan, T* work, T* out) {
  for (const ButterflyPass<T>& pass : plan.passes) {
    if (pass.span > 1) run_pass_of_any_radix<true>(plan, pass, work, out);
  }
  run_pass_of_any_radix<false>(plan, plan.passes.back(), work, out);
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
