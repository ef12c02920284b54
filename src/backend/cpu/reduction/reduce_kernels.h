// The inner loops of reductions.
#pragma once

#include <cstdint>

#include "kiln/detail/op.h"
#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// Reductions of a contiguous [rows, columns] matrix.
struct ReduceKernels {
  /// Writes the reduction of each row to `out`.
  void (*each_row)(const void* in, std::int64_t rows, std::int64_t columns, void* out);
  /// Reduces the rows, in order, into the one at `out`.
  void (*into_row)(const void* in, std::int64_t rows, std::int64_t columns, void* out);
  /// Writes the reduction of each column, for each of `count` such matrices that follow each other.
  void (*each_column)(const void* in, std::int64_t count, std::int64_t rows, std::int64_t columns, void* out);
};

/// `into_row` is quickest with a multiple of this.
inline constexpr int rows_reduced_together = 4;

/// `each_column` keeps each chain of roundings to this share of a matrix's elements, where its rows are shorter.
inline constexpr std::int64_t reduction_width = 64;

/// For sum, prod, max and min of the dtypes that `Backend::reduce` takes.
ReduceKernels reduce_kernels(ReduceOp reduction, DType dtype);

}  // namespace kiln::detail::cpu
