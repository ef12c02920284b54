// Helpers for the packed operand of the indirect GEMM. A *panel* is a matrix [depth, channels] that is a few vectors
// wide.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "backend/cpu/convolution/direct_kernels.h"
#include "backend/cpu/strided/transpose_kernels.h"
#include "backend/rounding.h"
#include "core/memory/allocator.h"

namespace kiln::detail::cpu {

/// Divides a panel of `rows` rows evenly into blocks that fit in L1, and returns the number of rows in a block.
template <class T>
std::int64_t block_rows(const DirectKernels<T>& kernels, std::int64_t rows) {
  constexpr std::int64_t block_bytes = std::int64_t{20} << 10;
  return ceil_div(rows, ceil_div(rows, block_bytes / (kernels.panel_width * std::int64_t{sizeof(T)})));
}

/// Calls `visit(index, offset, count)` for each sequence of `positions` that are evenly spaced, `step` apart, in the
/// output. Each of those runs must hold a single position.
template <class Visit>
void for_each_strided_range(std::span<const OutputRun> positions, std::int64_t step, const Visit& visit) {
  for (std::size_t first = 0, end = 1; first < positions.size(); first = end++) {
    while (end < positions.size() && positions[end].in_output == positions[end - 1].in_output + step) ++end;
    visit(static_cast<std::int64_t>(first), positions[first].in_output, static_cast<std::int64_t>(end - first));
  }
}

/// Appends to `lines` one address for each cache line of `count` rows, which are `length` long and `stride` apart.
template <class T>
void append_cache_lines(const T* from, std::int64_t count, std::int64_t stride, std::int64_t length,
                        PoolVector<const T*>& lines) {
  constexpr std::int64_t line = allocation_alignment / sizeof(T);
  const std::int64_t each = ceil_div(length, line);
  lines.resize(lines.size() + static_cast<std::size_t>(count * each));
  const T** next = lines.data() + lines.size() - count * each;
  for (std::int64_t row = 0; row < count; ++row) {
    for (std::int64_t i = 0; i < each; ++i) *next++ = from + row * stride + i * line;
  }
}

/// Packs the transpose of a matrix [channels, rows] with row stride `stride` into a panel [rows, width], padded with
/// zeros.
template <class T>
void pack_panel(const T* from, std::int64_t stride, std::int64_t channels, std::int64_t rows, std::int64_t width,
                T* panel) {
  if (channels < width) std::fill_n(panel, rows * width, T{0});
  transpose_kernel(sizeof(T))(from, stride, panel, width, channels, rows);
}

}  // namespace kiln::detail::cpu
