// The inner loops of reductions.
#pragma once

#include <cstdint>

#include "kiln/detail/op.h"
#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// Folds of a contiguous [rows, columns] matrix.
struct FoldKernels {
  /// Writes the fold of each row to `out`.
  void (*each_row)(const void* in, std::int64_t rows, std::int64_t columns, void* out);
  /// Folds the rows, in order, into the one at `out`.
  void (*into_row)(const void* in, std::int64_t rows, std::int64_t columns, void* out);
  /// Writes the fold of each column, for each of `count` such matrices that follow each other.
  void (*each_column)(const void* in, std::int64_t count, std::int64_t rows, std::int64_t columns, void* out);
};

/// `into_row` is quickest with a multiple of this.
inline constexpr int rows_folded_together = 4;

/// `each_column` keeps each chain of roundings to this share of a matrix's elements, where its rows are shorter.
inline constexpr std::int64_t fold_width = 64;

/// For sum, prod, max and min of the dtypes that `Backend::reduce` takes.
FoldKernels fold_kernels(Fold fold, DType dtype);

}  // namespace kiln::detail::cpu
