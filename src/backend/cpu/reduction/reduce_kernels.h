// The inner loops of reductions.
#pragma once

#include <cstdint>

#include "kiln/detail/op.h"
#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// Reductions of a contiguous [rows, columns] matrix.
struct ReduceKernels {
  /// Writes the reduction of each row to `out`. It adds in order, so a long row of floats needs sum_kernels.h.
  void (*each_row)(const void* in, std::int64_t rows, std::int64_t columns, void* out);
  /// Reduces the rows, in order, into the one at `out`.
  void (*into_row)(const void* in, std::int64_t rows, std::int64_t columns, void* out);
  /// Writes the reduction of each column, for each of `count` such matrices that follow each other.
  void (*each_column)(const void* in, std::int64_t count, std::int64_t rows, std::int64_t columns, void* out);
};

/// `into_row` is quickest if the number of rows is a multiple of this.
inline constexpr int rows_reduced_together = 4;

/// If rows are shorter than this, `each_column` reduces several at once, so that it keeps about this many partial
/// results and each chain of roundings stays short.
inline constexpr std::int64_t reduction_width = 64;

/// Returns the kernels for sum, mean, prod, max and min of the dtypes that `Backend::reduce` takes.
ReduceKernels reduce_kernels(ReduceOp reduction, DType dtype);

}  // namespace kiln::detail::cpu
