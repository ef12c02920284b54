// Prefetching, from inside a product, what the next one will read.
#pragma once

#include <cstdint>

#include "core/memory/allocator.h"

namespace kiln::detail::cpu {

/// A few matrices in memory, which are requested a little at a time so that fetching overlaps with arithmetic. All at
/// once, the requests would wait for each other as loads do.
class Lookahead {
 public:
  static constexpr int rows_at_once = 6;
  static constexpr int capacity = 3;

  /// Replaces what is left of matrix `index`. Lower indices come first.
  void set(int index, const void* first, std::int64_t row_stride_bytes, std::int64_t rows, std::int64_t row_bytes) {
    const auto address = reinterpret_cast<std::uintptr_t>(first);
    const std::uintptr_t skipped = address % allocation_alignment;
    matrices_[index] = {address - skipped, static_cast<std::uintptr_t>(row_stride_bytes), rows,
                        static_cast<std::uintptr_t>(row_bytes) + skipped, 0};
    current_ = index < current_ ? index : current_;
  }

  /// Asks L2 for one line in each of the next `rows_at_once` rows, which need not all exist.
  [[gnu::always_inline]] void advance() {
    if (current_ == capacity) return;
    Matrix& matrix = matrices_[current_];
    if (matrix.rows_left <= 0) {
      ++current_;
      return;
    }
    std::uintptr_t address = matrix.row + matrix.bytes_done;
    for (int row = 0; row < rows_at_once; ++row, address += matrix.row_stride) {
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    }
    matrix.bytes_done += allocation_alignment;
    if (matrix.bytes_done < matrix.row_bytes) return;
    matrix.bytes_done = 0;
    matrix.row += rows_at_once * matrix.row_stride;
    matrix.rows_left -= rows_at_once;
  }

 private:
  struct Matrix {
    std::uintptr_t row;
    std::uintptr_t row_stride;
    std::int64_t rows_left;
    std::uintptr_t row_bytes;
    std::uintptr_t bytes_done;
  };

  Matrix matrices_[capacity] = {};
  int current_ = capacity;
};

}  // namespace kiln::detail::cpu
