// The inner loops that multiply a few vectors by a matrix, which they read once and where it lies.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// For each vector `v` and each of the matrix's `lines`, their dot product is added to `sums[v * sum_stride + line]`.
template <class T>
struct VectorProducts {
  const T* vectors;
  std::int64_t vector_stride;
  std::int64_t count;
  const void* matrix;
  /// In elements, along the axis of the matrix that is not contiguous.
  std::int64_t matrix_stride;
  std::int64_t lines;
  std::int64_t depth;
  T* sums;
  std::int64_t sum_stride;
};

/// The rows in memory that the kernels read side by side.
inline constexpr int rows_side_by_side = 4;

/// No sum depends on how many vectors or lines come with it, or on the matrix's dtype.
template <class T>
struct VectorKernels {
  using Kernel = void (*)(const VectorProducts<T>& products);

  /// For a matrix whose lines are contiguous.
  Kernel along_lines;
  /// For one in which the lines are adjacent. Each sum goes on term by term, and is padded to whole vectors.
  Kernel across_lines;
};

/// For a matrix of `dtype`. They are null if this target cannot load it into vectors of `T`.
template <class T>
VectorKernels<T> vector_kernels(DType dtype);
template <>
VectorKernels<float> vector_kernels(DType dtype);
template <>
VectorKernels<double> vector_kernels(DType dtype);

}  // namespace kiln::detail::cpu
