// Loops over contiguous elements whose body is written once, for whole vectors and for the tail.
// Included once for each target.
#if defined(KILN_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_LOOPS_INL_H
#undef KILN_LOOPS_INL_H
#else
#define KILN_LOOPS_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <limits>

#include "backend/cpu/simd/vector-inl.h"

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
struct Accumulators {
  HWY_INLINE explicit Accumulators(T start = 0) : of{splat(start), splat(start), splat(start), splat(start)} {}

  HWY_INLINE T sum() const { return hn::GetLane(hn::SumOfLanes(Tag<T>(), (of[0] + of[1]) + (of[2] + of[3]))); }
  HWY_INLINE Vector<T> lane_maxima() const { return hn::Max(hn::Max(of[0], of[1]), hn::Max(of[2], of[3])); }

  Vector<T> of[4];
};

/// Like `for_each_vector`, with a third argument for `body`: the index of the accumulator that this vector goes to.
template <class T, class Body>
HWY_INLINE void for_each_vector_unrolled(std::int64_t count, const Body& body) {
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

/// Keeps GCC from loading a vector again for each instruction that uses it, and from reordering the uses until they
/// need more registers than there are.
template <class V>
HWY_INLINE void keep_in_register([[maybe_unused]] V& vector) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm("" : "+v"(vector.raw));
#endif
}

/// How many elements ahead to prefetch, for rows of `count` elements: one row, or more if that is too near to help.
HWY_INLINE std::int64_t prefetch_distance_for(std::int64_t count) { return HWY_MAX(count, std::int64_t{1024}); }

/// The maximum of `least` and `count` elements. If an element is NaN, the result may be any of them.
template <class T>
HWY_INLINE T largest_of(const T* x, std::int64_t count, T least) {
  Accumulators<T> largest(least);
  for_each_vector_unrolled<T>(count, [&](std::int64_t i, auto part, int chain) HWY_ATTR {
    largest.of[chain] = hn::Max(largest.of[chain], part.read(x + i, least));
  });
  return extreme_lane<true, T>(largest.lane_maxima());
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
