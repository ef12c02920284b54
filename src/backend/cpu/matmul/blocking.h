// Chooses how GEMM divides a product into blocks for the caches and into regions for the threads.
#pragma once

#include <cstdint>

#include "backend/cpu/matmul/matmul.h"

namespace kiln::detail::cpu {

/// The number of rows of A that are packed or prefetched at once. It is a multiple of `tile_rows` and of a cache line.
inline constexpr std::int64_t packed_rows = 48;

/// The block sizes of one product. Only `block_depth` affects the rounding of the result, and it is a function of the
/// depth and the precision alone.
struct Blocking {
  /// The region of C that task `index` computes. If `swapped`, it is a region of the transpose of C.
  Region region(std::int64_t index) const;

  /// Whether GEMM computes C^T = B^T A^T instead.
  bool swapped;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t panel_width;
  std::int64_t block_depth;
  std::int64_t threads;
  /// The steps that the micro-kernel takes for a block: one for each element, or for each pair of bf16.
  std::int64_t block_steps = 0;
  /// Each matrix of C is divided into a grid of this many regions.
  std::int64_t row_parts = 1;
  std::int64_t column_parts = 1;
  /// The size of the largest region.
  std::int64_t max_rows = rows;
  std::int64_t max_columns = columns;
  /// Whether blocks of B are small enough for L2 to hold the next one beside the packed one.
  bool prefetches_blocks = true;
};

/// Whether A is the cheaper operand to pack into panels, for vectors of `lanes` elements.
template <class T>
bool gains_by_swap(const MatmulProblem<T>& problem, std::int64_t lanes);

template <class T>
std::int64_t block_depth_for(std::int64_t depth, Bf16Dot dot);

template <class T>
Blocking blocking_for(const MatmulProblem<T>& problem, bool swapped, std::int64_t panel_width);

}  // namespace kiln::detail::cpu
