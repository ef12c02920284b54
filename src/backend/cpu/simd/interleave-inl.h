// Transposes between contiguous lines in memory, such as the rows of several channels, and vectors that have one lane
// for each line. Included once for each target.
#if defined(KILN_INTERLEAVE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_INTERLEAVE_INL_H
#undef KILN_INTERLEAVE_INL_H
#else
#define KILN_INTERLEAVE_INL_H
#endif

#include <cstdint>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Transposes a square of vectors.
template <class T = float>
HWY_INLINE void transpose_vectors([[maybe_unused]] Vector<T> (&rows)[lanes<T>]) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (sizeof(T) == 4) {
    // Shuffles across the halves of a vector are slow, so the four quarters are transposed first, and then two swapped.
    const Tag<T> tag;
    Vector<T> quarters[8];
    KILN_UNROLLED
    for (int i = 0; i < 8; i += 2) {
      const Vector<T>* four = rows + i / 4 * 4;
      const auto even =
          i % 4 == 0 ? hn::InterleaveLower(tag, four[0], four[2]) : hn::InterleaveUpper(tag, four[0], four[2]);
      const auto odd =
          i % 4 == 0 ? hn::InterleaveLower(tag, four[1], four[3]) : hn::InterleaveUpper(tag, four[1], four[3]);
      quarters[i] = hn::InterleaveLower(tag, even, odd);
      quarters[i + 1] = hn::InterleaveUpper(tag, even, odd);
    }
    KILN_UNROLLED
    for (int i = 0; i < 4; ++i) {
      rows[i] = hn::ConcatLowerLower(tag, quarters[i + 4], quarters[i]);
      rows[i + 4] = hn::ConcatUpperUpper(tag, quarters[i + 4], quarters[i]);
    }
    return;
  }
#endif
#if HWY_TARGET != HWY_SCALAR
  // Each round separates even from odd elements, which rotates the bits of every element's index by one.
  constexpr int size = lanes<T>;
  KILN_UNROLLED
  for (int round = 1; round < size; round *= 2) {
    Vector<T> parted[size];
    KILN_UNROLLED
    for (int i = 0; i < size; i += 2) {
      parted[i / 2] = hn::ConcatEven(Tag<T>(), rows[i + 1], rows[i]);
      parted[(size + i) / 2] = hn::ConcatOdd(Tag<T>(), rows[i + 1], rows[i]);
    }
    KILN_UNROLLED
    for (int i = 0; i < size; ++i) rows[i] = parted[i];
  }
#endif
}

/// `count` lines of `length` contiguous elements, `stride` apart. `count` is at most the number of lanes.
struct Lines {
  std::int64_t count;
  std::int64_t stride;
  std::int64_t length;
};

template <bool Short>
HWY_INLINE void square_from_lines(const float* from, const Lines& lines, float* to, std::int64_t step) {
  Vector<float> rows[lanes<float>];
  KILN_UNROLLED
  for (std::int64_t i = 0; i < lanes<float>; ++i) {
    rows[i] = Short ? load_first(from, lines.length) : load(from);
    from += i + 1 < lines.count ? lines.stride : 0;
  }
  transpose_vectors(rows);
  KILN_UNROLLED
  for (std::int64_t i = 0; i < lanes<float>; ++i, to += step) {
    if (!Short || i < lines.length) store<float>(rows[i], to);
  }
}

/// Writes one vector for each position along the lines, `step` apart. Lanes past the last line repeat that line.
[[maybe_unused]] static HWY_NOINLINE void vectors_from_lines(const float* from, const Lines lines, float* to,
                                                             std::int64_t step) {
  if (lines.length < lanes<float>) return square_from_lines<true>(from, lines, to, step);
  for (std::int64_t next = 0; next < lines.length; next += lanes<float>) {
    const std::int64_t first = HWY_MIN(next, lines.length - lanes<float>);
    square_from_lines<false>(from + first, lines, to + first * step, step);
  }
}

template <bool Short>
HWY_INLINE void square_to_lines(const float* from, const Lines& lines, float* to) {
  Vector<float> rows[lanes<float>];
  KILN_UNROLLED
  for (std::int64_t i = 0; i < lanes<float>; ++i) {
    rows[i] = !Short || i < lines.length ? load(from + i * lanes<float>) : splat(0.0F);
  }
  transpose_vectors(rows);
  KILN_UNROLLED
  for (std::int64_t i = 0; i < lanes<float>; ++i, to += lines.stride) {
    if (i >= lines.count) break;
    if (Short) {
      store_first<float>(rows[i], to, lines.length);
    } else {
      store<float>(rows[i], to);
    }
  }
}

/// The inverse of `vectors_from_lines`, for vectors that are contiguous.
[[maybe_unused]] static HWY_NOINLINE void lines_from_vectors(const float* from, const Lines lines, float* to) {
  if (lines.length < lanes<float>) return square_to_lines<true>(from, lines, to);
  for (std::int64_t next = 0; next < lines.length; next += lanes<float>) {
    const std::int64_t first = HWY_MIN(next, lines.length - lanes<float>);
    square_to_lines<false>(from + first * lanes<float>, lines, to + first);
  }
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
