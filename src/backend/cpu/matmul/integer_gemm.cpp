// GEMM for integers. Their sums are exact in any order, so a simple blocking is enough.
#include <algorithm>
#include <cstring>

#include "backend/cpu/matmul/integer_kernels.h"
#include "backend/cpu/matmul/matmul.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/strided_view.h"

namespace kiln::detail::cpu {

void integer_gemm(const Array& a, const Array& b, std::byte* out) {
  const std::int64_t size = element_size(a.dtype);
  const std::int64_t rows = a.layout.shape[-2];
  const std::int64_t depth = a.layout.shape.back();
  const std::int64_t columns = b.layout.shape.back();
  const Axes batch_axes = all_axes(a.layout.rank() - 2);
  const Layout a_starts = permuted(a.layout, batch_axes);
  const Layout b_starts = permuted(b.layout, batch_axes);
  const AddRowsKernel add_rows = add_rows_kernel(size);

  // A block of B stays in L1 while a band of rows passes over it.
  constexpr std::int64_t band = 32;
  constexpr std::int64_t block_depth = 16;
  const std::int64_t width = 2048 / size;
  const std::int64_t down = ceil_div(rows, band);
  const std::int64_t across = ceil_div(columns, width);
  const std::int64_t grain = ceil_div(matmul_grain, std::min(rows, band) * std::min(columns, width) * depth);
  parallel_ranges(a_starts.count() * down * across, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t unit = begin; unit < end; ++unit) {
      const std::int64_t matrix = unit / across / down;
      const std::int64_t first_row = unit / across % down * band;
      const std::int64_t column = unit % across * width;
      const std::int64_t count = std::min(width, columns - column);
      const std::byte* left = a.memory + position_of(a_starts, matrix) * size;
      const std::byte* right = b.memory + (position_of(b_starts, matrix) + column) * size;
      for (std::int64_t k = 0; k < depth; k += block_depth) {
        for (std::int64_t row = first_row; row < std::min(first_row + band, rows); ++row) {
          std::byte* sums = out + ((matrix * rows + row) * columns + column) * size;
          if (k == 0) std::memset(sums, 0, static_cast<std::size_t>(count * size));
          add_rows(left + (row * a.layout.strides[-2] + k * a.layout.strides.back()) * size, a.layout.strides.back(),
                   right + k * b.layout.strides[-2] * size, b.layout.strides[-2], std::min(block_depth, depth - k),
                   count, sums);
        }
      }
    }
  });
}

}  // namespace kiln::detail::cpu
