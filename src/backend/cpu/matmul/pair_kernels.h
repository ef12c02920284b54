// Rounds matrices to the pairs of bf16 that the bf16 dot product takes (simd/bf16_dot-inl.h). If the summed axis is
// odd, the last pair ends with a zero.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// The number of pairs that hold `count` elements.
constexpr std::int64_t pair_count(std::int64_t count) { return (count + 1) / 2; }

/// Both read a matrix [rows, columns] whose rows are contiguous and `from_stride` elements apart. They write rows that
/// are `to_stride` pairs apart, and nothing beyond their ends.
struct PairKernels {
  using Kernel = void (*)(const void* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns,
                          float* to, std::int64_t to_stride);

  /// Pairs the neighbours in each row, and gives [rows, pair_count(columns)]. It can work in place.
  Kernel pair_columns;
  /// Pairs each two rows, and gives [pair_count(rows), columns].
  Kernel pair_rows;
};

/// The kernels for a matrix of `dtype`, which is f32 or bf16.
const PairKernels& pair_kernels(DType dtype);

}  // namespace kiln::detail::cpu
