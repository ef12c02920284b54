// The inner loops of argmax and argmin.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

struct ArgReduceKernels {
  /// For each row of a contiguous matrix, the first place of its entry in `bests`, which it holds. NaN matches NaN.
  void (*find)(const void* values, std::int64_t rows, std::int64_t columns, const void* bests, std::int64_t* indices);
  /// Where a row of such a matrix beats `bests`, puts its value there, and its number from `first` on in `indices`.
  void (*challenge)(const void* values, std::int64_t rows, std::int64_t columns, std::int64_t first, void* bests,
                    std::int64_t* indices);
};

/// For the dtypes that `Backend::reduce` takes.
ArgReduceKernels arg_reduce_kernels(bool largest, DType dtype);

/// Whether `value` replaces `best`, which came earlier. The first NaN beats everything.
template <class T>
[[gnu::always_inline]] inline bool beats_earlier(bool largest, T value, T best) {
  const bool holds = largest ? value <= best : value >= best;
  return !holds & (best == best);  // NOLINT(misc-redundant-expression, readability-implicit-bool-conversion): no branch
}

}  // namespace kiln::detail::cpu
