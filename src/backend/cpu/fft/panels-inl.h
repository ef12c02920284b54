// Copies between lines in memory and panels. Included once for each target.
#if defined(KILN_PANELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_PANELS_INL_H
#undef KILN_PANELS_INL_H
#else
#define KILN_PANELS_INL_H
#endif

#include <cstdint>

#include "backend/cpu/fft/fft_kernels.h"
#include "backend/cpu/simd/interleave-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {

/// Lanes past the last row repeat that row.
template <class T>
void load_rows(const T* from, const PanelCopy& given, T* to) {
  const PanelCopy copy = given;
  if (copy.length < lanes<T>) {
    for (std::int64_t lane = 0; lane < lanes<T>; ++lane, from += lane < copy.width ? copy.stride : 0) {
      for (std::int64_t j = 0; j < copy.length; ++j) to[j * copy.step + lane] = from[j];
    }
    return;
  }
  for (std::int64_t next = 0; next < copy.length; next += lanes<T>) {
    const std::int64_t first = HWY_MIN(next, copy.length - lanes<T>);
    Vector<T> square[lanes<T>];
    KILN_UNROLLED
    for (std::int64_t i = 0; i < lanes<T>; ++i)
      square[i] = load(from + HWY_MIN(i, copy.width - 1) * copy.stride + first);
    transpose_vectors<T>(square);
    KILN_UNROLLED
    for (std::int64_t i = 0; i < lanes<T>; ++i) store<T>(square[i], to + (first + i) * copy.step);
  }
}

template <class T>
void store_rows(const T* from, const PanelCopy& given, T* to) {
  const PanelCopy copy = given;
  if (copy.length < lanes<T>) {
    for (std::int64_t lane = 0; lane < copy.width; ++lane) {
      for (std::int64_t j = 0; j < copy.length; ++j) to[lane * copy.stride + j] = from[j * copy.step + lane];
    }
    return;
  }
  for (std::int64_t next = 0; next < copy.length; next += lanes<T>) {
    const std::int64_t first = HWY_MIN(next, copy.length - lanes<T>);
    Vector<T> square[lanes<T>];
    KILN_UNROLLED
    for (std::int64_t i = 0; i < lanes<T>; ++i) square[i] = load(from + (first + i) * copy.step);
    transpose_vectors<T>(square);
    KILN_UNROLLED
    for (std::int64_t i = 0; i < lanes<T>; ++i) {
      if (i < copy.width) store<T>(square[i], to + i * copy.stride + first);
    }
  }
}

/// The processor's own prefetcher does not follow long strides, so the copies of columns ask this far ahead.
inline constexpr std::int64_t column_prefetch_distance = 6;

/// Each number has `Parts` parts. Lanes past the last column are zero.
template <int Parts, class T>
void load_columns(const T* from, const PanelCopy& given, T* to) {
  const PanelCopy copy = given;
  for (std::int64_t j = 0; j < copy.length; ++j, from += copy.stride, to += copy.step) {
    T* entry = to;
    std::int64_t column = 0;
    for (; column + lanes<T> <= copy.width; column += lanes<T>, entry += copy.panel_stride) {
      prefetch(from, column_prefetch_distance * copy.stride + Parts * column);
      if constexpr (Parts == 1) {
        store<T>(load(from + column), entry);
      } else {
        Vector<T> re;
        Vector<T> im;
        hn::LoadInterleaved2(Tag<T>(), from + 2 * column, re, im);
        store<T>(re, entry);
        store<T>(im, entry + lanes<T>);
      }
    }
    if (column == copy.width) continue;
    for (int part = 0; part < Parts; ++part) store<T>(splat(T{0}), entry + part * lanes<T>);
    KILN_UNROLLED
    for (std::int64_t lane = 0; lane < lanes<T> - 1; ++lane) {
      if (column + lane == copy.width) break;
      for (int part = 0; part < Parts; ++part) entry[part * lanes<T> + lane] = from[Parts * (column + lane) + part];
    }
  }
}

template <int Parts, class T>
void store_columns(const T* from, const PanelCopy& given, T* to) {
  const PanelCopy copy = given;
  for (std::int64_t j = 0; j < copy.length; ++j, from += copy.step, to += copy.stride) {
    const T* entry = from;
    std::int64_t column = 0;
    for (; column + lanes<T> <= copy.width; column += lanes<T>, entry += copy.panel_stride) {
      prefetch(to, column_prefetch_distance * copy.stride + Parts * column);
      if constexpr (Parts == 1) {
        store<T>(load(entry), to + column);
      } else {
        hn::StoreInterleaved2(load(entry), load(entry + lanes<T>), Tag<T>(), to + 2 * column);
      }
    }
    KILN_UNROLLED
    for (std::int64_t lane = 0; lane < lanes<T> - 1; ++lane) {
      if (column + lane == copy.width) break;
      for (int part = 0; part < Parts; ++part) to[Parts * (column + lane) + part] = entry[part * lanes<T> + lane];
    }
  }
}

}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
