// Gather: `out[..., i, ...] = source[..., indices[..., i, ...], ...]`. Selecting whole rows, as an embedding lookup
// does, is the case in which the indices are broadcast, and is done by copying rows. Each index is checked as it is
// used. A quantized source goes to quantized/decode.cpp.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/quantized/decode.h"
#include "backend/cpu/strided/elements.h"
#include "backend/cpu/strided/index_range.h"
#include "backend/cpu/strided/strided_view.h"

namespace kiln::detail::cpu {
namespace {

/// A contiguous matrix of outputs, over which the indices and the source both have constant strides.
struct GatherTile {
  /// Whether each row of the output has a single index, which selects contiguous elements.
  bool copies_rows() const { return index_stride == 0 && source_stride == 1; }

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t index_row_stride;
  std::int64_t index_stride;
  std::int64_t source_row_stride;
  std::int64_t source_stride;
  /// The source's stride along the indexed axis.
  std::int64_t axis_stride;
  IndexRange range;
};

/// Copies one row and prefetches a later one, a cache line of each at a time. Rows that are chosen at random would
/// otherwise miss every cache.
void copy_and_prefetch(const void* from, const void* coming, std::int64_t bytes, void* to) {
  constexpr std::int64_t line = 64;
  std::int64_t done = 0;
  for (; done + line <= bytes; done += line) {
    __builtin_prefetch(static_cast<const std::byte*>(coming) + done);
    std::memcpy(static_cast<std::byte*>(to) + done, static_cast<const std::byte*>(from) + done, line);
  }
  if (done == bytes) return;
  __builtin_prefetch(static_cast<const std::byte*>(coming) + done);
  std::memcpy(static_cast<std::byte*>(to) + done, static_cast<const std::byte*>(from) + done,
              static_cast<std::size_t>(bytes - done));
}

template <class T>
bool gather_rows(const GatherTile tile, const std::int64_t* indices, const T* source, T* out) {
  const std::int64_t bytes = tile.columns * std::int64_t{sizeof(T)};
  const std::int64_t ahead = std::clamp<std::int64_t>(2048 / bytes, 1, 8);
  const auto chosen = [&](std::int64_t row) -> const T* {
    std::int64_t index = indices[row * tile.index_row_stride];
    return tile.range.resolve(index) ? source + row * tile.source_row_stride + index * tile.axis_stride : nullptr;
  };
  for (std::int64_t row = 0; row < tile.rows; ++row, out += tile.columns) {
    const T* from = chosen(row);
    const T* coming = chosen(std::min(row + ahead, tile.rows - 1));
    if (from == nullptr || coming == nullptr) return false;
    copy_and_prefetch(from, coming, bytes, out);
  }
  return true;
}

template <class T>
bool gather_elements(const GatherTile tile, const std::int64_t* indices, const T* source, T* out) {
  const bool is_lookup = tile.index_stride == 1 && tile.source_stride == 0 && tile.axis_stride == 1;
  for (std::int64_t row = 0; row < tile.rows; ++row, out += tile.columns) {
    const std::int64_t* own = indices + row * tile.index_row_stride;
    const T* base = source + row * tile.source_row_stride;
    if (is_lookup && row + 1 < tile.rows && tile.source_row_stride != 0 && tile.range.size <= 4 * tile.columns) {
      prefetch_start(base + tile.source_row_stride, tile.range.size * std::int64_t{sizeof(T)}, prefetched_row);
    }
    for (std::int64_t i = 0; i < tile.columns; ++i) {
      std::int64_t index = own[is_lookup ? i : i * tile.index_stride];
      if (!tile.range.resolve(index)) return false;
      out[i] = base[is_lookup ? index : i * tile.source_stride + index * tile.axis_stride];
    }
  }
  return true;
}

}  // namespace

bool CpuBackend::gather(const Array& source, const IndexArray& indices, std::byte* out) {
  if (source.dtype == DType::qfloat) return gather_quantized(source, indices, reinterpret_cast<float*>(out));
  std::array layouts = {indices.array.layout,
                        Layout{indices.array.layout.shape, source.layout.strides, source.layout.offset}};
  const Layout& index_layout = layouts[0];
  Layout& base = layouts[1];
  base.strides[indices.axis] = 0;
  coalesce_together(layouts, 2);
  const GatherTile whole = {.rows = base.shape[-2],
                            .columns = base.shape[-1],
                            .index_row_stride = index_layout.strides[-2],
                            .index_stride = index_layout.strides[-1],
                            .source_row_stride = base.strides[-2],
                            .source_stride = base.strides[-1],
                            .axis_stride = source.layout.strides[indices.axis],
                            .range = IndexRange(indices, source.layout)};
  const std::int64_t size = element_size(source.dtype);
  const bool copies = whole.copies_rows() && whole.columns >= 8;
  const auto* index_data = reinterpret_cast<const std::int64_t*>(indices.array.memory);

  std::atomic<bool> in_range = true;
  visit_size(size, [&]<class T>(std::type_identity<T>) {
    const auto gather_tile = copies ? gather_rows<T> : gather_elements<T>;
    parallel_ranges(base.count(), copies ? 4 * elementwise_grain / size : elementwise_grain,
                    [&](std::int64_t first, std::int64_t end) {
                      for (GatherTile tile = whole; first < end; first += tile.rows * tile.columns) {
                        tile.columns = std::min(whole.columns - first % whole.columns, end - first);
                        const std::int64_t rows_left = whole.rows - first / whole.columns % whole.rows;
                        tile.rows =
                            tile.columns < whole.columns ? 1 : std::min(rows_left, (end - first) / whole.columns);
                        if (!gather_tile(tile, index_data + position_of(index_layout, first),
                                         reinterpret_cast<const T*>(source.memory) + position_of(base, first),
                                         reinterpret_cast<T*>(out) + first)) {
                          in_range = false;
                          return;
                        }
                      }
                    });
  });
  return in_range;
}

}  // namespace kiln::detail::cpu
