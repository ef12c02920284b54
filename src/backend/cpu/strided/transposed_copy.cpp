// The tiling and threading of `copy_transposed`. Each tile is one call of the transpose kernel.
#include "backend/cpu/strided/transposed_copy.h"

#include <algorithm>
#include <cstdlib>

#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/copy_kernels.h"
#include "backend/cpu/strided/strided_view.h"
#include "backend/cpu/strided/transpose_kernels.h"

namespace kiln::detail::cpu {
namespace {

/// The axis other than the last that has stride 1, or -1 if there is none.
int adjacent_axis(const Layout& layout) {
  for (int axis = 0; axis < layout.rank() - 1; ++axis) {
    if (layout.strides[axis] == 1) return axis;
  }
  return -1;
}

struct TransposedTile {
  /// The height runs along the source's contiguous axis, and the width along the result's.
  std::int64_t height;
  std::int64_t width;
};

/// Chooses a tile whose source and result both fit in L1 and use whole cache lines. If the rows are pages apart on both
/// sides, a larger tile is faster, because it helps the hardware's prefetcher. If the matrix cuts the tile short in one
/// direction, the tile grows in the other.
TransposedTile cached_tile(std::int64_t rows, std::int64_t columns, std::int64_t size) {
  const std::int64_t side = std::min(rows, columns) >= 1024 ? 128 : (size < 4 ? 64 : 32);
  return {std::min(rows, std::max(side / columns, std::int64_t{1}) * side),
          std::min(columns, std::max(side / rows, std::int64_t{1}) * side)};
}

// For an array larger than the caches, a tile reads about a page of each row, and is transposed into a buffer in L2.
// Each row of the buffer is then written out with non-temporal stores, this many bytes at a time.
constexpr std::int64_t streamed_tile_write = 512;
constexpr std::int64_t streamed_tile_height = 1024;
/// The buffer's rows are padded by one cache line, so that they fall into different sets of the cache.
constexpr std::int64_t streamed_tile_stride = streamed_tile_write + 64;

}  // namespace

bool is_transposed(const Array& array) {
  constexpr std::int64_t fits_in_cache = 4096;
  const std::int64_t count = array.layout.count();
  if (count <= fits_in_cache || array.layout.is_contiguous() || array.layout.distinct_count() < count) return false;
  const Layout layout = coalesced(array.layout);
  const int axis = adjacent_axis(layout);
  return axis >= 0 && layout.shape[axis] * layout.shape.back() >= 256 && std::abs(layout.strides.back()) > 1;
}

void copy_transposed(const Array& array, std::byte* to, bool may_stream) {
  const std::int64_t size = element_size(array.dtype);
  const TransposeKernel transpose = transpose_kernel(size);
  const Layout source = coalesced(array.layout);
  const Layout target = row_major(source.shape);
  const int row_axis = adjacent_axis(source);
  const std::int64_t rows = source.shape[row_axis];
  const std::int64_t columns = source.shape.back();

  Axes batch_axes;
  for (int axis = 0; axis < source.rank() - 1; ++axis) {
    if (axis != row_axis) batch_axes.push_back(axis);
  }
  const Layout source_batch = permuted(source, batch_axes);
  const Layout target_batch = permuted(target, batch_axes);

  const bool streams = may_stream && source.count() * size >= streamed_result_bytes &&
                       std::min(rows, columns) * size >= streamed_tile_write;
  const TransposedTile whole = streams
                                   ? TransposedTile{std::min(rows, streamed_tile_height), streamed_tile_write / size}
                                   : cached_tile(rows, columns, size);
  const StreamingCopy stream = streaming_copy();
  const std::int64_t down = ceil_div(rows, whole.height);
  const std::int64_t across = ceil_div(columns, whole.width);
  const std::int64_t from_stride = source.strides.back();
  const std::int64_t to_stride = target.strides[row_axis];

  const auto copy_tiles = [&](std::int64_t tile, std::int64_t end, std::byte* buffer) {
    while (tile < end) {
      const std::int64_t band = tile / across;
      const std::int64_t row = band % down * whole.height;
      const std::int64_t height = std::min(whole.height, rows - row);
      const std::byte* from = array.memory + (position_of(source_batch, band / down) + row) * size;
      std::byte* into = to + (position_of(target_batch, band / down) + row * to_stride) * size;
      for (std::int64_t column = tile % across * whole.width; column < columns && tile < end;
           column += whole.width, ++tile) {
        const std::int64_t width = std::min(whole.width, columns - column);
        transpose(from + column * from_stride * size, from_stride, streams ? buffer : into + column * size,
                  streams ? streamed_tile_stride / size : to_stride, width, height);
        for (std::int64_t i = 0; streams && i < height; ++i) {
          stream(into + (i * to_stride + column) * size, buffer + i * streamed_tile_stride, width * size);
        }
      }
    }
  };
  const std::int64_t tiles = source_batch.count() * down * across;
  if (!streams) {
    parallel_ranges(tiles, ceil_div(16384, whole.height * whole.width),
                    [&](std::int64_t begin, std::int64_t end) { copy_tiles(begin, end, nullptr); });
    return;
  }
  // The buffers are allocated first, so that nothing can fail once writing has begun.
  const std::int64_t parts = std::min(thread_count(), 32);
  const Scratch<std::byte> buffers(parts * whole.height * streamed_tile_stride);
  parallel_for(parts, [&](std::int64_t part) {
    copy_tiles(tiles * part / parts, tiles * (part + 1) / parts, &buffers[part * whole.height * streamed_tile_stride]);
    finish_streaming();
  });
}

}  // namespace kiln::detail::cpu
