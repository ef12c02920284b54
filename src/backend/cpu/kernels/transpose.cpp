// Transposition of a matrix that fits in cache.
#include <cstdint>

#include "backend/cpu/kernels/highway_config.h"
#include "backend/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/transpose.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void transpose_elements(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride, std::int64_t rows,
                        std::int64_t columns) {
  for (std::int64_t c = 0; c < columns; ++c) {
    for (std::int64_t r = 0; r < rows; ++r) {
      static_cast<T*>(to)[c * to_stride + r] = static_cast<const T*>(from)[r * from_stride + c];
    }
  }
}

/// One vector by one vector. Parting even from odd elements rotates the bits of every element's index by one, so
/// log2(lanes) rounds exchange the row bits with the column bits.
template <class T>
HWY_INLINE void transpose_square(const T* from, std::int64_t from_stride, T* to, std::int64_t to_stride) {
  constexpr int size = lanes<T>;
  Vector<T> rows[size];
  KILN_UNROLLED
  for (int i = 0; i < size; ++i) rows[i] = load(from + i * from_stride);
#if HWY_TARGET != HWY_SCALAR
  KILN_UNROLLED
  for (int round = 1; round < size; round *= 2) {
    Vector<T> parted[size];
    KILN_UNROLLED
    for (int i = 0; i < size; i += 2) {
      parted[i / 2] = hn::ConcatEven(Tag<T>(), rows[i + 1], rows[i]);
      parted[(size + i) / 2] = hn::ConcatOdd(Tag<T>(), rows[i + 1], rows[i]);
    }
    KILN_UNROLLED
    for (int i = 0; i < size; ++i) rows[i] = parted[i];
  }
#endif
  KILN_UNROLLED
  for (int i = 0; i < size; ++i) store<T>(rows[i], to + i * to_stride);
}

template <class T>
void transpose_vectors(const void* source, std::int64_t from_stride, void* destination, std::int64_t to_stride,
                       std::int64_t rows, std::int64_t columns) {
  const auto* from = static_cast<const T*>(source);
  auto* to = static_cast<T*>(destination);
  if (rows < lanes<T> || columns < lanes<T>) {
    transpose_elements<T>(from, from_stride, to, to_stride, rows, columns);
    return;
  }
  // The last square in each direction overlaps the one before.
  for (std::int64_t next_row = 0; next_row < rows; next_row += lanes<T>) {
    const std::int64_t r = HWY_MIN(next_row, rows - lanes<T>);
    for (std::int64_t next_column = 0; next_column < columns; next_column += lanes<T>) {
      const std::int64_t c = HWY_MIN(next_column, columns - lanes<T>);
      transpose_square(from + r * from_stride + c, from_stride, to + c * to_stride + r, to_stride);
    }
  }
}

TransposeKernel choose_transpose_kernel(std::int64_t element_size) {
  switch (element_size) {
    case 1:
      return transpose_elements<std::uint8_t>;
    case 2:
      return transpose_elements<std::uint16_t>;
    case 4:
      return transpose_vectors<std::uint32_t>;
    default:
      return transpose_vectors<std::uint64_t>;
  }
}

}  // namespace
}  // namespace kiln::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln::detail::cpu {

HWY_EXPORT(choose_transpose_kernel);

TransposeKernel transpose_kernel(std::int64_t element_size) {
  return HWY_DYNAMIC_DISPATCH(choose_transpose_kernel)(element_size);
}

}  // namespace kiln::detail::cpu
#endif
