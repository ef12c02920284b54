// Software prefetching of the operands that a GEMM kernel will read next, spread over the current call.
#pragma once

#include <cstdint>

#include "backend/rounding.h"
#include "core/memory/allocator.h"

namespace kiln::detail::cpu {

/// Holds a few matrices to prefetch, and requests a few cache lines at each `advance`, so that fetching overlaps with
/// arithmetic. If they were all requested at once, the prefetches would stall just as loads do.
class Prefetcher {
 public:
  static constexpr int rows_at_once = 6;
  static constexpr int capacity = 3;

  /// Schedules a matrix in slot `index`, replacing what is left of the previous one. Lower slots are fetched first.
  void set(int index, const void* first, std::int64_t row_stride_bytes, std::int64_t rows, std::int64_t row_bytes) {
    const auto address = reinterpret_cast<std::uintptr_t>(first);
    const std::uintptr_t skipped = address % allocation_alignment;
    matrices_[index] = {address - skipped, static_cast<std::uintptr_t>(row_stride_bytes), rows,
                        static_cast<std::uintptr_t>(row_bytes) + skipped, 0};
    current_ = index < current_ ? index : current_;
  }

  /// The same for a range of contiguous bytes.
  void set(int index, const void* first, std::int64_t bytes) {
    const std::int64_t share = round_up(ceil_div(bytes, rows_at_once), allocation_alignment);
    set(index, first, share, rows_at_once, share);
  }

  /// Prefetches into L2 one cache line of each of the next `rows_at_once` rows. The addresses need not be valid.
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
