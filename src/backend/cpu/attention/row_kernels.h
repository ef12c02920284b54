// The two products of attention for a few queries. They read each key or value once and in place, whatever its dtype.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// Keys or values whose rows are contiguous. Q8_0 stands under the dtype qfloat.
struct StoredRows {
  const std::byte* first;
  std::int64_t stride_bytes;
  std::int64_t row_bytes;
  DType dtype;
};

template <class T>
struct RowProduct {
  StoredRows rows;
  std::int64_t count;
  /// The number of elements in a row, which is whole vectors.
  std::int64_t size;
  std::int64_t queries;
  /// A row of `size` elements for each query, without gaps.
  T* vectors;
  /// A row of `count` elements for each query. Each has room for a multiple of four.
  T* scores;
  std::int64_t score_stride;
  /// The kernel prefetches `count` of these rows. Their addresses need not be valid.
  StoredRows next;
};

/// The rounding of a result depends neither on the number of queries nor on the dtype in which the rows are stored.
template <class T>
struct RowKernels {
  /// Writes the dot product of each of the `vectors` with each row to `scores`.
  void (*score)(const RowProduct<T>& product);
  /// Multiplies each of the `vectors` by its entry of `factors`, and adds the rows, weighted by its `scores`.
  void (*weigh)(const RowProduct<T>& product, const T* factors);
};

/// The kernels for rows of `dtype`. They are null if this target cannot load that dtype directly as `T`.
template <class T>
RowKernels<T> row_kernels(DType dtype);
template <>
RowKernels<float> row_kernels(DType dtype);
template <>
RowKernels<double> row_kernels(DType dtype);

/// Writes the `count` values of whole blocks of Q8_0 to `to`.
using WidenBlocks = void (*)(const std::byte* blocks, std::int64_t count, float* to);
WidenBlocks q8_0_widener();

}  // namespace kiln::detail::cpu
