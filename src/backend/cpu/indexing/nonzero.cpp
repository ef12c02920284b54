// Lists the coordinates of the true elements of a mask, in two parallel passes over chunks of the mask. The first
// counts each chunk's true elements, and the second writes their coordinates where a prefix sum of those counts says.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {
namespace {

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
