// Iterates over part of a strided layout. A *run* is a sequence of consecutive elements along the last axis.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/shape/layout.h"

namespace kiln::detail::cpu {

/// `a / b` for numbers that are not negative. Older x86 cores divide 32-bit numbers three times as fast as 64-bit ones.
inline std::int64_t quotient_of(std::int64_t a, std::int64_t b) {
  return (a | b) >> 32 == 0 ? static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b) : a / b;
}

/// The position in `layout` of the element with the given row-major index.
inline std::int64_t position_of(const Layout& layout, std::int64_t index) {
  std::int64_t position = layout.offset;
  for (int axis = layout.rank() - 1; axis > 0; --axis) {
    const std::int64_t size = layout.shape[axis];
    const std::int64_t quotient = quotient_of(index, size);
    position += (index - quotient * size) * layout.strides[axis];
    index = quotient;
  }
  return layout.rank() > 0 ? position + index * layout.strides[0] : position;
}

/// For a run shorter than this, a loop is faster than a call of `memcpy`.
inline constexpr std::int64_t short_run = 16;

/// Calls `visit(position, length)` for each run among the `count` elements that start at the row-major index `begin`.
/// Each call of `visit` here is a copy of its loops, so there are only two: for whole runs, and for the first and last.
template <class Visit>
[[gnu::always_inline]] inline void for_each_run(const Layout& layout, std::int64_t begin, std::int64_t count,
                                                Visit visit) {
  const int last = layout.rank() - 1;
  std::int64_t indices[max_rank] = {};
  std::int64_t position = layout.offset;
  for (int axis = last; axis >= 0 && begin > 0; --axis) {
    const std::int64_t rest = axis > 0 ? quotient_of(begin, layout.shape[axis]) : 0;
    indices[axis] = begin - rest * layout.shape[axis];
    position += indices[axis] * layout.strides[axis];
    begin = rest;
  }
  const std::int64_t whole = layout.shape[last];
  for (std::int64_t length = last == 0 ? count : std::min(count, whole - indices[last]);; length = count) {
    visit(position, length);
    count -= length;
    if (count == 0) return;
    const std::int64_t rows = layout.shape[last - 1];
    const std::int64_t row_stride = layout.strides[last - 1];
    position += row_stride - indices[last] * layout.strides[last];
    // The loop over the second last axis keeps its state in registers, because it dominates the time if runs are short.
    for (std::int64_t row = indices[last - 1] + 1;; row = 0) {
      for (; row < rows && count >= whole; ++row, count -= whole, position += row_stride) visit(position, whole);
      if (count == 0) return;
      if (row < rows) break;
      position -= rows * row_stride;
      int axis = last - 2;
      for (; ++indices[axis] == layout.shape[axis]; --axis) {
        position -= (indices[axis] - 1) * layout.strides[axis];
        indices[axis] = 0;
      }
      position += layout.strides[axis];
    }
  }
}

}  // namespace kiln::detail::cpu
