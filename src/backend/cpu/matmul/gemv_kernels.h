// The GEMV kernels, which multiply a few vectors by a matrix that they read once and in place.
#pragma once

#include <cstdint>

#include "backend/cpu/simd/bf16_dot.h"
#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// For each of `count` vectors `v` and each output `i`, a kernel adds the dot product of that vector with the matrix's
/// `depth` entries for that output to `sums[v * sum_stride + i]`.
template <class T>
struct GemvArgs {
  const T* vectors;
  std::int64_t vector_stride;
  std::int64_t count;
  const void* matrix;
  /// The stride, in elements, of the matrix's axis that is not contiguous.
  std::int64_t matrix_stride;
  std::int64_t outputs;
  std::int64_t depth;
  T* sums;
  std::int64_t sum_stride;
};

inline constexpr int max_gemv_vectors = 16;

/// The kernels read this many contiguous rows of the matrix together.
inline constexpr int rows_side_by_side = 4;

/// Each of those rows is in another quarter of the matrix, since memory gives four long runs up to twice as fast as it
/// gives four neighbouring rows.
constexpr std::int64_t gemv_quarter(std::int64_t rows) { return (rows + rows_side_by_side - 1) / rows_side_by_side; }

/// For more than two vectors, axpy adds this many rows for each load and store of a sum.
inline constexpr int axpy_rows_at_once = 16;

/// The rounding of a sum does not depend on the number of outputs in the call, or on the matrix's dtype.
template <class T>
struct GemvKernels {
  using Kernel = void (*)(const GemvArgs<T>& args);

  /// Takes a matrix stored as [outputs, depth], and computes dot products. The sums are in the order in which it reads
  /// the rows, so that of row `i` of quarter `q` is at `4 i + q`. Each row of `sums` must be padded to a multiple of 4.
  Kernel dot;
  /// Takes a matrix stored as [depth, outputs], and adds its scaled rows to the sums. For more than two vectors it adds
  /// them in order. For fewer it takes a row of each quarter in turn, and then what is left of a depth that is not a
  /// multiple of 4. Each row of `sums` must be padded to whole SIMD vectors.
  Kernel axpy;
};

/// The kernels for a matrix of `dtype`. They are null if this target cannot load that dtype directly as `T`.
/// With a bf16 dot product there is only `dot`. Its vectors and its matrix hold pairs, which the arguments then count.
template <class T>
GemvKernels<T> gemv_kernels(DType dtype, Bf16Dot dot = Bf16Dot::none);
template <>
GemvKernels<float> gemv_kernels(DType dtype, Bf16Dot dot);
template <>
GemvKernels<double> gemv_kernels(DType dtype, Bf16Dot dot);

}  // namespace kiln::detail::cpu
