// Matrix products so small that packing, blocking and threads would cost more than the arithmetic.
#pragma once

#include <cstdint>

#include "backend/cpu/matmul/operand.h"

namespace kiln::detail::cpu {

/// Whether both operands stay in L1, and the sums are short enough to be added in order.
inline bool is_tiny_product(std::int64_t rows, std::int64_t columns, std::int64_t depth) {
  constexpr std::int64_t max_elements = 2048;
  constexpr std::int64_t max_multiply_adds = 32768;
  return depth <= 128 && rows * depth <= max_elements && columns * depth <= max_elements &&
         rows * columns * depth <= max_multiply_adds;
}

/// Writes one such product to the row-major `c`, on the calling thread.
template <class T>
void multiply_tiny(const MatmulOperand<T>& a, const MatmulOperand<T>& b, std::int64_t rows, std::int64_t columns,
                   std::int64_t depth, T* c);

}  // namespace kiln::detail::cpu
