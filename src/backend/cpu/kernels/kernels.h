// The inner loops, each compiled once for every Highway target. A function here returns that of the current target.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/detail/op.h"
#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// One operation over contiguous elements. `out` may be an operand of its own width.
using BlockKernel = void (*)(void* out, const void* a, const void* b, const void* c, std::int64_t count);

/// `dtype` is that of the operands, or for `where` of the last two.
BlockKernel block_kernel(Op op, DType dtype);
BlockKernel cast_kernel(DType from, DType to);

/// `to[c * to_stride + r] = from[r * from_stride + c]` for elements of one size.
using TransposeKernel = void (*)(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride,
                                 std::int64_t rows, std::int64_t columns);
TransposeKernel transpose_kernel(std::int64_t element_size);

/// A product of a few rows of A with many columns of B. The columns come in panels of `MatmulKernels::panel_width`,
/// within which they are adjacent; the last panel is readable up to a whole vector.
template <class T>
struct Strip {
  const T* a;
  std::int64_t a_row_stride;
  std::int64_t a_depth_stride;
  const T* b;
  std::int64_t b_depth_stride;
  std::int64_t b_panel_stride;
  T* c;
  std::int64_t c_row_stride;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  /// Adds to C instead of overwriting it.
  bool accumulate;
};

inline constexpr int strip_rows = 6;

template <class T>
struct MatmulKernels {
  std::int64_t lanes;
  std::int64_t panel_width;
  /// Takes at most `strip_rows` rows.
  void (*multiply_strip)(const Strip<T>& strip);
  /// Copies [depth, columns] with adjacent columns into panels of [depth, panel_width], padded with zeros.
  void (*pack_panels)(const T* from, std::int64_t depth_stride, std::int64_t depth, std::int64_t columns, T* to);
  /// `out[r * out_stride]` becomes the dot product of `vector` and the row at `matrix + r * row_stride`.
  void (*dot_rows)(const T* vector, const T* matrix, std::int64_t row_stride, std::int64_t rows, std::int64_t depth,
                   T* out, std::int64_t out_stride);
};

template <class T>
MatmulKernels<T> matmul_kernels();
template <>
MatmulKernels<float> matmul_kernels();
template <>
MatmulKernels<double> matmul_kernels();

}  // namespace kiln::detail::cpu
