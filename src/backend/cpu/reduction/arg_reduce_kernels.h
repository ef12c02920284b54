// The inner loops of argmax and argmin.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

struct ArgReduceKernels {
  /// For each row of a contiguous matrix, finds the first index at which it holds its entry of `bests`. NaN matches
  /// NaN.
  void (*find)(const void* values, std::int64_t rows, std::int64_t columns, const void* bests, std::int64_t* indices);
  /// Where an element of such a matrix beats its column's entry of `bests`, replaces that entry, and writes the number
  /// of its row to `indices`. Rows are numbered from `first`.
  void (*update)(const void* values, std::int64_t rows, std::int64_t columns, std::int64_t first, void* bests,
                 std::int64_t* indices);
};

/// Returns the kernels for one of the dtypes that `Backend::reduce` takes.
ArgReduceKernels arg_reduce_kernels(bool largest, DType dtype);

/// Whether `value` replaces `best`, which came earlier. The first NaN beats everything.
template <class T>
[[gnu::always_inline]] inline bool beats_earlier(bool largest, T value, T best) {
  const bool holds = largest ? value <= best : value >= best;
  return !holds & (best == best);  // NOLINT(misc-redundant-expression, readability-implicit-bool-conversion): no branch
}

}  // namespace kiln::detail::cpu
