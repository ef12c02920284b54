#include "linalg/kernels/lapack/arrays.h"

#include <bit>
#include <cstddef>

#include "backend/cpu/parallel/thread_pool.h"
#include "backend/cpu/strided/transpose_kernels.h"

namespace kiln::detail::linalg_kernels::lapack {
namespace {

/// Adding 1 to an exponent carries into the sign bit only if the exponent is all ones. The compiler vectorizes this.
template <class Bits, class T>
bool exponents_are_finite(const T* values, std::int64_t count) {
  constexpr auto exponent = std::bit_cast<Bits>(std::numeric_limits<T>::infinity());
  constexpr auto one = std::bit_cast<Bits>(std::numeric_limits<T>::min());
  Bits carries = 0;
  for (std::int64_t i = 0; i < count; ++i) carries |= (std::bit_cast<Bits>(values[i]) & exponent) + one;
  return carries >> (8 * sizeof(T) - 1) == 0;
}

/// A `TransposeKernel` for c128.
void transpose_pairs(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride, std::int64_t rows,
                     std::int64_t columns) {
  for (std::int64_t c = 0; c < columns; ++c) {
    for (std::int64_t r = 0; r < rows; ++r) {
      static_cast<C128*>(to)[c * to_stride + r] = static_cast<const C128*>(from)[r * from_stride + c];
    }
  }
}

}  // namespace

bool all_finite(const float* values, std::int64_t count) { return exponents_are_finite<std::uint32_t>(values, count); }
bool all_finite(const double* values, std::int64_t count) { return exponents_are_finite<std::uint64_t>(values, count); }

void transpose_elements(const void* from, std::int64_t from_stride, void* to, std::int64_t rows, std::int64_t columns,
                        std::int64_t element_size) {
  const cpu::TransposeKernel kernel =
      element_size == sizeof(C128) ? transpose_pairs : cpu::transpose_kernel(element_size);
  const std::int64_t side = 512 / element_size;
  const std::int64_t across = ceil_div(columns, side);
  cpu::parallel_ranges(ceil_div(rows, side) * across, 16, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t tile = begin; tile < end; ++tile) {
      const std::int64_t r = tile / across * side;
      const std::int64_t c = tile % across * side;
      kernel(static_cast<const std::byte*>(from) + (r * from_stride + c) * element_size, from_stride,
             static_cast<std::byte*>(to) + (c * rows + r) * element_size, rows, std::min(side, rows - r),
             std::min(side, columns - c));
    }
  });
}

}  // namespace kiln::detail::linalg_kernels::lapack
