// What both directions of a correlation do with a panel: a matrix whose rows run across a few vectors of channels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "backend/cpu/convolution/direct_kernels.h"
#include "backend/cpu/strided/transpose_kernels.h"
#include "backend/rounding.h"
#include "core/memory/allocator.h"

namespace kiln::detail::cpu {

/// The rows of a panel that stay in L1 while all the rows of the other side pass over them.
template <class T>
std::int64_t block_rows(const DirectKernels<T>& kernels, std::int64_t rows) {
  constexpr std::int64_t block_bytes = std::int64_t{20} << 10;
  return ceil_div(rows, ceil_div(rows, block_bytes / (kernels.panel_width * std::int64_t{sizeof(T)})));
}

/// Calls `visit(index, offset, count)` for each stretch of single `windows` that are `step` apart in the output.
template <class Visit>
void for_even_outputs(std::span<const WindowRun> windows, std::int64_t step, const Visit& visit) {
  for (std::size_t first = 0, end = 1; first < windows.size(); first = end++) {
    while (end < windows.size() && windows[end].in_output == windows[end - 1].in_output + step) ++end;
    visit(static_cast<std::int64_t>(first), windows[first].in_output, static_cast<std::int64_t>(end - first));
  }
}

/// Adds an element of each cache line of `count` stretches that are `stride` apart.
template <class T>
void list_lines(const T* from, std::int64_t count, std::int64_t stride, std::int64_t length,
                PoolVector<const T*>& lines) {
  constexpr std::int64_t line = allocation_alignment / sizeof(T);
  const std::int64_t each = ceil_div(length, line);
  lines.resize(lines.size() + static_cast<std::size_t>(count * each));
  const T** next = lines.data() + lines.size() - count * each;
  for (std::int64_t stretch = 0; stretch < count; ++stretch) {
    for (std::int64_t i = 0; i < each; ++i) *next++ = from + stretch * stride + i * line;
  }
}

/// Fills the panel [rows, width] from `channels` lines of adjacent elements, `stride` apart, and then zeros.
template <class T>
void fill_panel(const T* from, std::int64_t stride, std::int64_t channels, std::int64_t rows, std::int64_t width,
                T* panel) {
  if (channels < width) std::fill_n(panel, rows * width, T{0});
  transpose_kernel(sizeof(T))(from, stride, panel, width, channels, rows);
}

}  // namespace kiln::detail::cpu
