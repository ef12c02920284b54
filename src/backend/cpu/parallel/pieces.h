// Threading for kernels that first sum over a set of elements, such as a row, and then rewrite that set.
//
// A set is cut into pieces that depend only on its shape, and their sums are combined in order. Threads divide either
// the sets or the pieces among them, so the result does not depend on their number.
#pragma once

#include <cstdint>

#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::cpu {

/// A piece stays in L1 between passes, and is short enough to be summed in f32.
inline constexpr std::int64_t max_piece = 2048;

/// The fewest elements that are worth a thread.
inline constexpr std::int64_t piece_grain = 8 * max_piece;

/// Covers `count` sets of `size` elements with calls of `task(begin, end)`. A few large sets are left to the calling
/// thread, so that `parallel_pieces` can divide each of them among the threads.
template <class Task>
void parallel_sets(std::int64_t count, std::int64_t size, const Task& task) {
  const bool few_and_large = size >= 4 * piece_grain && count < std::int64_t{4} * thread_count();
  parallel_ranges(count, few_and_large ? count : ceil_div(piece_grain, size), task);
}

/// Calls `task` for each of the `count` pieces of a set of `size` elements.
template <class Task>
void parallel_pieces(std::int64_t count, std::int64_t size, const Task& task) {
  const auto each = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t piece = begin; piece < end; ++piece) task(piece);
  };
  if (size < 2 * piece_grain) {
    each(0, count);
  } else {
    parallel_ranges(count, ceil_div(piece_grain, size / count), each);
  }
}

}  // namespace kiln::detail::cpu
