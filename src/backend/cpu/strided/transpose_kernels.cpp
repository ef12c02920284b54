// Transposes a matrix that fits in cache, by square blocks in registers where it can.
#include "backend/cpu/strided/transpose_kernels.h"

#include <cstdint>

#include "backend/cpu/simd/highway_config.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/strided/transpose_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::detail::cpu::HWY_NAMESPACE {
namespace {

/// The arguments of a `TransposeKernel`, with their element type.
template <class T>
struct Transposition {
  const T* from;
  std::int64_t from_stride;
  T* to;
  std::int64_t to_stride;
  std::int64_t rows;
  std::int64_t columns;
};

/// The scalar fallback. Its inner loop runs along the longer side.
template <class T>
void transpose_elements(const Transposition<T> job) {
  if (job.rows >= job.columns) {
    for (std::int64_t c = 0; c < job.columns; ++c) {
      for (std::int64_t r = 0; r < job.rows; ++r) job.to[c * job.to_stride + r] = job.from[r * job.from_stride + c];
    }
    return;
  }
  for (std::int64_t r = 0; r < job.rows; ++r) {
    for (std::int64_t c = 0; c < job.columns; ++c) job.to[c * job.to_stride + r] = job.from[r * job.from_stride + c];
  }
}

/// Converts between planar and interleaved images (CHW and HWC) of `Channels` channels, or returns false if the matrix
/// is not one. The compiler vectorizes these loops.
template <int Channels, class T>
bool transpose_channels(const Transposition<T> job) {
  if (job.rows == Channels && job.to_stride == Channels) {
    KILN_INDEPENDENT
    for (std::int64_t c = 0; c < job.columns; ++c) {
      for (int r = 0; r < Channels; ++r) job.to[c * Channels + r] = job.from[r * job.from_stride + c];
    }
    return true;
  }
  if (job.columns != Channels || job.from_stride != Channels) return false;
  KILN_INDEPENDENT
  for (std::int64_t r = 0; r < job.rows; ++r) {
    for (int c = 0; c < Channels; ++c) job.to[c * job.to_stride + r] = job.from[r * Channels + c];
  }
  return true;
}

#if HWY_TARGET == HWY_AVX2
/// Transposes eight 32-bit elements a side. Shuffles across the halves of a vector are slow in AVX2, so the loads
/// exchange the halves, and each half is then transposed on its own.
HWY_INLINE void transpose_square(hn::Full256<std::uint32_t> tag, const std::uint32_t* from, std::int64_t from_stride,
                                 std::uint32_t* to, std::int64_t to_stride) {
  const hn::Half<decltype(tag)> half;
  const hn::Repartition<std::uint64_t, decltype(tag)> wide;
  KILN_UNROLLED
  for (int column = 0; column < 8; column += 4) {
    hn::Vec<decltype(tag)> rows[4];
    KILN_UNROLLED
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t* row = from + i * from_stride + column;
      rows[i] = hn::Combine(tag, hn::LoadU(half, row + 4 * from_stride), hn::LoadU(half, row));
    }
    const auto store_two = [&](int first, auto early, auto late) HWY_ATTR {
      const auto a = hn::BitCast(wide, early);
      const auto b = hn::BitCast(wide, late);
      hn::StoreU(hn::BitCast(tag, hn::InterleaveLower(wide, a, b)), tag, to + first * to_stride);
      hn::StoreU(hn::BitCast(tag, hn::InterleaveUpper(wide, a, b)), tag, to + (first + 1) * to_stride);
    };
    store_two(column, hn::InterleaveLower(tag, rows[0], rows[1]), hn::InterleaveLower(tag, rows[2], rows[3]));
    store_two(column + 2, hn::InterleaveUpper(tag, rows[0], rows[1]), hn::InterleaveUpper(tag, rows[2], rows[3]));
  }
}
#endif

/// Transposes a square of one vector a side in registers. Separating even from odd elements rotates the bits of every
/// element's index by one, so log2(lanes) rounds exchange the row bits with the column bits.
template <class D, class T>
HWY_INLINE void transpose_square(D tag, const T* from, std::int64_t from_stride, T* to, std::int64_t to_stride) {
  constexpr int size = hn::MaxLanes(D());
  hn::Vec<D> rows[size];
  KILN_UNROLLED
  for (int i = 0; i < size; ++i) rows[i] = hn::LoadU(tag, from + i * from_stride);
#if HWY_TARGET != HWY_SCALAR
  KILN_UNROLLED
  for (int round = 1; round < size; round *= 2) {
    hn::Vec<D> parted[size];
    KILN_UNROLLED
    for (int i = 0; i < size; i += 2) {
      parted[i / 2] = hn::ConcatEven(tag, rows[i + 1], rows[i]);
      parted[(size + i) / 2] = hn::ConcatOdd(tag, rows[i + 1], rows[i]);
    }
    KILN_UNROLLED
    for (int i = 0; i < size; ++i) rows[i] = parted[i];
  }
#endif
  KILN_UNROLLED
  for (int i = 0; i < size; ++i) hn::StoreU(rows[i], tag, to + i * to_stride);
}

/// Transposes by squares of up to `Lanes` elements a side, or returns false if the matrix is smaller than a square. The
/// last square in each direction overlaps the one before it.
template <std::size_t Lanes, class T>
bool transpose_squares(const Transposition<T> job) {
  using D = hn::CappedTag<T, Lanes>;
  constexpr auto size = static_cast<std::int64_t>(hn::MaxLanes(D()));
  if (job.rows < size || job.columns < size) return false;
  for (std::int64_t next_row = 0; next_row < job.rows; next_row += size) {
    const std::int64_t r = HWY_MIN(next_row, job.rows - size);
    for (std::int64_t next_column = 0; next_column < job.columns; next_column += size) {
      const std::int64_t c = HWY_MIN(next_column, job.columns - size);
      transpose_square(D(), job.from + r * job.from_stride + c, job.from_stride, job.to + c * job.to_stride + r,
                       job.to_stride);
    }
  }
  return true;
}

template <class T>
void transpose_matrix(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride, std::int64_t rows,
                      std::int64_t columns) {
  const Transposition<T> job = {
      static_cast<const T*>(from), from_stride, static_cast<T*>(to), to_stride, rows, columns};
  if (transpose_squares<16>(job) || transpose_channels<2>(job) || transpose_channels<3>(job) ||
      transpose_channels<4>(job))
    return;
  if (!transpose_squares<16 / sizeof(T)>(job)) transpose_elements(job);
}

TransposeKernel choose_transpose_kernel(std::int64_t element_size) {
  switch (element_size) {
    case 1:
      return transpose_matrix<std::uint8_t>;
    case 2:
      return transpose_matrix<std::uint16_t>;
    case 4:
      return transpose_matrix<std::uint32_t>;
    default:
      return transpose_matrix<std::uint64_t>;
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
