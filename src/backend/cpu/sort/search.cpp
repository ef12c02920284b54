// Binary search in sorted rows, for `searchsorted`.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/elementwise/runner.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/sort/sort_key.h"
#include "backend/cpu/strided/elements.h"

namespace kiln::detail::cpu {
namespace {

/// This many searches run in lockstep and without branches, so that their cache misses overlap.
constexpr std::int64_t searches_together = 16;

template <class T>
void bisect_together(const T* sorted, std::int64_t length, const T* values, std::int64_t count, bool right,
                     std::int64_t* out) {
  SortKey<T> keys[searches_together];
  std::int64_t indices[searches_together] = {};
  for (std::int64_t i = 0; i < count; ++i) keys[i] = sort_key(values[i]);
  const auto is_before = [&](std::int64_t index, SortKey<T> key) {
    const SortKey<T> found = sort_key(sorted[index]);
    return std::int64_t{right ? found <= key : found < key};
  };
  for (; length > 1; length -= length / 2) {
    const std::int64_t half = length / 2;
    for (std::int64_t i = 0; i < count; ++i) indices[i] += half & -is_before(indices[i] + half - 1, keys[i]);
  }
  for (std::int64_t i = 0; i < count; ++i) out[i] = indices[i] + is_before(indices[i], keys[i]);
}

/// The number of elements of the mask in a chunk. An offset within a chunk fits in 16 bits.
constexpr std::int64_t mask_chunk = 4096;

/// Writes the offsets of the true elements among `count`, and returns how many there are.
std::int64_t list_true(const std::uint8_t* mask, std::int64_t count, std::uint16_t* offsets) {
  constexpr std::int64_t word = sizeof(std::uint64_t);
  std::int64_t found = 0;
  const auto note = [&](std::int64_t offset) {
    offsets[found] = static_cast<std::uint16_t>(offset);
    found += mask[offset] != 0 ? 1 : 0;
  };
  std::int64_t next = 0;
  for (; next + word <= count; next += word) {
    std::uint64_t any = 0;
    std::memcpy(&any, mask + next, word);
    if (any == 0) continue;
    for (std::int64_t i = 0; i < word; ++i) note(next + i);
  }
  for (; next < count; ++next) note(next);
  return found;
}

/// Writes the coordinates of the elements whose row-major indices are `first + offsets[i]`. The offsets increase, so it
/// divides only when it enters a new row.
void write_indices(std::int64_t first, const std::uint16_t* offsets, std::int64_t count, const Shape& shape,
                   std::int64_t* out) {
  const int last = shape.rank() - 1;
  const std::int64_t row_length = shape.back();
  std::int64_t leading[max_rank] = {};
  std::int64_t row_start = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t position = first + offsets[i];
    if (position - row_start >= row_length) {
      std::int64_t row = position / row_length;
      row_start = row * row_length;
      for (int axis = last - 1; axis > 0; row /= shape[axis--]) leading[axis] = row % shape[axis];
      leading[0] = row;
    }
    for (int axis = 0; axis < last; ++axis) *out++ = leading[axis];
    *out++ = position - row_start;
  }
}

}  // namespace

void CpuBackend::search(const Rows& sorted, const Rows& values, bool right, std::byte* out) {
  visit_wide_dtype(sorted.dtype, [&]<class T>(std::type_identity<T>) {
    parallel_ranges(values.count * values.length, 512, [&](std::int64_t first, std::int64_t end) {
      while (first < end) {
        const std::int64_t row = first / values.length;
        const std::int64_t count = std::min({searches_together, end - first, (row + 1) * values.length - first});
        bisect_together(reinterpret_cast<const T*>(sorted.data) + row * sorted.length, sorted.length,
                        reinterpret_cast<const T*>(values.data) + first, count, right,
                        reinterpret_cast<std::int64_t*>(out) + first);
        first += count;
      }
    });
  });
}

Memory CpuBackend::nonzero(const std::byte* mask, const Shape& shape) {
  const auto* elements = reinterpret_cast<const std::uint8_t*>(mask);
  const std::int64_t size = count_of(shape);
  const std::int64_t chunks = ceil_div(size, mask_chunk);
  const auto for_each_chunk = [&](const auto& visit) {
    parallel_ranges(chunks, 2 * reduction_grain / mask_chunk, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t chunk = begin; chunk < end; ++chunk) {
        visit(chunk, elements + chunk * mask_chunk, std::min(mask_chunk, size - chunk * mask_chunk));
      }
    });
  };

  const Scratch<std::int64_t> before(chunks + 1);
  before[0] = 0;
  for_each_chunk([&](std::int64_t chunk, const std::uint8_t* part, std::int64_t count) {
    std::uint16_t found = 0;  // narrow, for the vectorizer
    for (std::int64_t i = 0; i < count; ++i) found = static_cast<std::uint16_t>(found + (part[i] != 0 ? 1 : 0));
    before[chunk + 1] = found;
  });
  std::partial_sum(before.data(), before.data() + chunks + 1, before.data());

  Memory result = allocate(before[chunks] * shape.rank() * std::int64_t{sizeof(std::int64_t)});
  for_each_chunk([&](std::int64_t chunk, const std::uint8_t* part, std::int64_t count) {
    if (before[chunk + 1] == before[chunk]) return;
    std::uint16_t offsets[mask_chunk];
    write_indices(chunk * mask_chunk, offsets, list_true(part, count, offsets), shape,
                  reinterpret_cast<std::int64_t*>(result.data()) + before[chunk] * shape.rank());
  });
  return result;
}

}  // namespace kiln::detail::cpu
