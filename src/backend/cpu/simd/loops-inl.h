// Loops over contiguous elements whose body is written once, for whole vectors and for the tail. It also has the fast
// exponential that softmax and attention share. Included once for each target.
#if defined(KILN_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_LOOPS_INL_H
#undef KILN_LOOPS_INL_H
#else
#define KILN_LOOPS_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <limits>

#include "backend/cpu/simd/math/exp_log-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// A loop's body loads and stores through one of these two types: `AllLanes` for a whole vector, and `FirstLanes` for
/// the tail.
template <class T>
struct AllLanes {
  HWY_INLINE Vector<T> read(const T* from, T /*padding*/ = 0) const { return load(from); }
  HWY_INLINE void write(Vector<T> vector, T* to) const { store<T>(vector, to); }
};

template <class T>
struct FirstLanes {
  HWY_INLINE Vector<T> read(const T* from, T padding = 0) const { return load_first(from, count, padding); }
  HWY_INLINE void write(Vector<T> vector, T* to) const { store_first<T>(vector, to, count); }

  std::int64_t count;
};

/// Calls `body(index, part)` for each vector of `count` elements. `part` is an `AllLanes` or a `FirstLanes`.
template <class T, class Body>
HWY_INLINE void for_each_vector(std::int64_t count, const Body& body) {
  std::int64_t i = 0;
  for (; i + lanes<T> <= count; i += lanes<T>) body(i, AllLanes<T>());
  if (i < count) body(i, FirstLanes<T>{count - i});
}

/// Four independent accumulators. They hide the latency of an addition, and reduce the rounding error of a long sum.
template <class T>
struct Chains {
  HWY_INLINE explicit Chains(T start = 0) : of{splat(start), splat(start), splat(start), splat(start)} {}

  HWY_INLINE T sum() const { return hn::GetLane(hn::SumOfLanes(Tag<T>(), (of[0] + of[1]) + (of[2] + of[3]))); }
  HWY_INLINE Vector<T> lane_maxima() const { return hn::Max(hn::Max(of[0], of[1]), hn::Max(of[2], of[3])); }

  Vector<T> of[4];
};

/// Like `for_each_vector`, with a third argument for `body`: the index of the accumulator that this vector goes to.
template <class T, class Body>
HWY_INLINE void for_each_in_chains(std::int64_t count, const Body& body) {
  std::int64_t i = 0;
  for (; i + 4 * lanes<T> <= count; i += 4 * lanes<T>) {
    KILN_UNROLLED
    for (int chain = 0; chain < 4; ++chain) body(i + chain * lanes<T>, AllLanes<T>(), chain);
  }
  for (; i + lanes<T> <= count; i += lanes<T>) body(i, AllLanes<T>(), 0);
  if (i < count) body(i, FirstLanes<T>{count - i}, 1);
}

/// Prefetches `base[offset]` into L2. The address need not be valid. Without this, a kernel that makes several passes
/// over a row would leave memory idle during all but the first.
template <class T>
HWY_INLINE void prefetch_to_l2(const T* base, std::int64_t offset) {
  const std::uintptr_t address =
      reinterpret_cast<std::uintptr_t>(base) + static_cast<std::uintptr_t>(offset) * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

/// How many elements ahead to prefetch, for rows of `count` elements: one row, or more if that is too near to help.
HWY_INLINE std::int64_t lead_for(std::int64_t count) { return HWY_MAX(count, std::int64_t{1024}); }

/// The maximum of `least` and `count` elements. If an element is NaN, the result may be any of them.
template <class T>
HWY_INLINE T largest_of(const T* x, std::int64_t count, T least) {
  Chains<T> largest(least);
  for_each_in_chains<T>(count, [&](std::int64_t i, auto part, int chain) HWY_ATTR {
    largest.of[chain] = hn::Max(largest.of[chain], part.read(x + i, least));
  });
  return extreme_lane<true, T>(largest.lane_maxima());
}

/// e^x for x <= 0 or NaN, in fewer instructions than `Exp` takes. It is zero below `cutoff`, which must be at least
/// -104.
HWY_INLINE Floats exp_of_negative(Floats x, float cutoff) {
  const auto vanishes = x < splat(cutoff);
  x = hn::IfThenZeroElse(vanishes, x);
  // The low bits become the exponent field of 2^(n + 64), which is normal even where 2^n is not. The polynomial's
  // coefficients cancel the extra factor of 2^64.
  const Floats shifter = splat(integer_shifter<float> + 127 + 64);
  constexpr float unit = 0x1p-64F;
  const Floats shifted = hn::MulAdd(x, splat(log2_of_e), shifter);
  const Floats n = shifted - shifter;
  const Floats r = hn::NegMulAdd(n, splat(ln2_low), hn::NegMulAdd(n, splat(ln2_high), x));
  const Floats fraction = polynomial(r, unit, unit, 0.49999997F * unit, 0.166665435F * unit, 0.0416672006F * unit,
                                     0.00836658012F * unit, 0.00138825085F * unit);
  return hn::IfThenZeroElse(vanishes, fraction * from_bits(hn::ShiftLeft<23>(bits_of(shifted))));
}

/// The f64 version, by the Taylor series. `cutoff` must be at least -708.
HWY_INLINE Vector<double> exp_of_negative(Vector<double> x, double cutoff) {
  const auto vanishes = x < splat(cutoff);
  x = hn::IfThenZeroElse(vanishes, x);
  const Vector<double> shifter = splat(integer_shifter<double> + 1023);
  const Vector<double> shifted = hn::MulAdd(x, splat(1.4426950408889634), shifter);
  const Vector<double> n = shifted - shifter;
  const Vector<double> r =
      hn::NegMulAdd(n, splat(1.9082149292705877e-10), hn::NegMulAdd(n, splat(0.6931471803691238), x));
  double factorial = 6227020800;  // of 13
  Vector<double> series = splat(1 / factorial);
  KILN_UNROLLED
  for (int power = 13; power > 0; --power) {
    factorial /= power;
    series = hn::MulAdd(series, r, splat(1 / factorial));
  }
  const auto exponent = hn::ShiftLeft<52>(hn::BitCast(Tag<std::uint64_t>(), shifted));
  return hn::IfThenZeroElse(vanishes, series * hn::BitCast(Tag<double>(), exponent));
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
