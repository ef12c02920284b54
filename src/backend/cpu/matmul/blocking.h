// How a product is cut up for the caches and the threads.
#pragma once

#include <cstdint>

#include "backend/cpu/matmul/multiplication.h"

namespace kiln::detail::cpu {

/// Rows of A that are packed or prefetched at once: whole strips, and whole cache lines.
inline constexpr std::int64_t packed_rows = 48;

/// Only `block_depth` has a bearing on the result, and it follows from the depth alone.
struct Blocking {
  /// Of the result, or of its transpose if `exchanged`.
  Region region(std::int64_t index) const;

  /// The transposed product is computed, because the left operand is the cheaper to pack.
  bool exchanged;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t panel_width;
  std::int64_t block_depth;
  std::int64_t threads;
  /// The regions of each matrix.
  std::int64_t row_parts = 1;
  std::int64_t column_parts = 1;
  /// No region is larger.
  std::int64_t most_rows = rows;
  std::int64_t most_columns = columns;
  /// L2 has room for the next block of B beside the packed one.
  bool prefetches_blocks = true;
};

template <class T>
Blocking blocking_for(const Multiplication<T>& product, std::int64_t lanes, std::int64_t panel_width);

}  // namespace kiln::detail::cpu
