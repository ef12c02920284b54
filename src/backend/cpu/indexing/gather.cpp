// Gather: `out[..., i, ...] = source[..., indices[..., i, ...], ...]`. Selecting whole rows, as an embedding lookup
// does, is the case in which the indices are broadcast, and is done by copying rows. Each index is checked as it is
// used. A quantized source goes to quantized/decode.cpp.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/quantized/decode.h"
#include "backend/cpu/strided/elements.h"
#include "backend/cpu/strided/index_range.h"
#include "backend/cpu/strided/walk.h"

namespace kiln::detail::cpu {
namespace {

/// A contiguous matrix of outputs, over which the indices and the source both have constant strides.
struct GatherPatch {
  /// Whether each row of the output has a single index, which selects contiguous elements.
  bool copies_rows() const { return index_step == 0 && source_step == 1; }

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t index_row_step;
  std::int64_t index_step;
  std::int64_t source_row_step;
  std::int64_t source_step;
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
bool gather_rows(const GatherPatch patch, const std::int64_t* indices, const T* source, T* out) {
  const std::int64_t bytes = patch.columns * std::int64_t{sizeof(T)};
  const std::int64_t ahead = std::clamp<std::int64_t>(2048 / bytes, 1, 8);
  const auto chosen = [&](std::int64_t row) -> const T* {
    std::int64_t index = indices[row * patch.index_row_step];
    return patch.range.resolve(index) ? source + row * patch.source_row_step + index * patch.axis_stride : nullptr;
  };
  for (std::int64_t row = 0; row < patch.rows; ++row, out += patch.columns) {
    const T* from = chosen(row);
    const T* coming = chosen(std::min(row + ahead, patch.rows - 1));
    if (from == nullptr || coming == nullptr) return false;
    copy_and_prefetch(from, coming, bytes, out);
  }
  return true;
}

template <class T>
bool gather_elements(const GatherPatch patch, const std::int64_t* indices, const T* source, T* out) {
  const bool is_lookup = patch.index_step == 1 && patch.source_step == 0 && patch.axis_stride == 1;
  for (std::int64_t row = 0; row < patch.rows; ++row, out += patch.columns) {
    const std::int64_t* own = indices + row * patch.index_row_step;
    const T* base = source + row * patch.source_row_step;
    if (is_lookup && row + 1 < patch.rows && patch.source_row_step != 0 && patch.range.size <= 4 * patch.columns) {
      prefetch_start(base + patch.source_row_step, patch.range.size * std::int64_t{sizeof(T)}, prefetched_row);
    }
    for (std::int64_t i = 0; i < patch.columns; ++i) {
      std::int64_t index = own[is_lookup ? i : i * patch.index_step];
      if (!patch.range.resolve(index)) return false;
      out[i] = base[is_lookup ? index : i * patch.source_step + index * patch.axis_stride];
    }
  }
  return true;
}

}  // namespace

bool CpuBackend::gather(const Array& source, const IndexArray& places, std::byte* out) {
  if (source.dtype == DType::qfloat) return gather_values(source, places, reinterpret_cast<float*>(out));
  std::array layouts = {places.array.layout,
                        Layout{places.array.layout.shape, source.layout.strides, source.layout.offset}};
  const Layout& index_layout = layouts[0];
  Layout& base = layouts[1];
  base.strides[places.axis] = 0;
  coalesce_together(layouts, 2);
  const GatherPatch whole = {.rows = base.shape[-2],
                             .columns = base.shape[-1],
                             .index_row_step = index_layout.strides[-2],
                             .index_step = index_layout.strides[-1],
                             .source_row_step = base.strides[-2],
                             .source_step = base.strides[-1],
                             .axis_stride = source.layout.strides[places.axis],
                             .range = IndexRange(places, source.layout)};
  const std::int64_t size = element_size(source.dtype);
  const bool copies = whole.copies_rows() && whole.columns >= 8;
  const auto* indices = reinterpret_cast<const std::int64_t*>(places.array.memory);

  std::atomic<bool> in_range = true;
  visit_size(size, [&]<class T>(std::type_identity<T>) {
    const auto gather_patch = copies ? gather_rows<T> : gather_elements<T>;
    parallel_ranges(base.count(), copies ? 4 * elementwise_grain / size : elementwise_grain,
                    [&](std::int64_t first, std::int64_t end) {
                      for (GatherPatch patch = whole; first < end; first += patch.rows * patch.columns) {
                        patch.columns = std::min(whole.columns - first % whole.columns, end - first);
                        const std::int64_t rows_left = whole.rows - first / whole.columns % whole.rows;
                        patch.rows =
                            patch.columns < whole.columns ? 1 : std::min(rows_left, (end - first) / whole.columns);
                        if (!gather_patch(patch, indices + position_of(index_layout, first),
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
