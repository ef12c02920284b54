// What the operations of linalg and their gradient rules are written in. All tensors here are on the host.
#pragma once

#include <initializer_list>

#include "autodiff/graph.h"
#include "kiln/complex.h"
#include "kiln/products.h"
#include "kiln/triangles.h"
#include "linalg/kernels/kernels.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail::matrices {

/// All but the last two sizes.
Shape batch_of(const Shape& shape);
Shape with_sizes(Shape batch, std::initializer_list<std::int64_t> sizes);

double epsilon_of(DType dtype);
inline DType in_double_precision(DType dtype) { return is_complex(dtype) ? DType::c128 : DType::f64; }

/// An uninitialized item of shape `sizes` for each matrix of `a`.
AnyTensor allocated_for(const AnyTensor& a, std::initializer_list<std::int64_t> sizes, DType dtype);

/// The identity, expanded to the shape of `a` and in its dtype.
AnyTensor identity_like(const AnyTensor& a);
/// A Bool matrix of the size of those in `a`, which is true on the diagonal.
AnyTensor diagonal_mask(const AnyTensor& a);

// These may share storage with their arguments, so they are only for operands.
AnyTensor conjugate(const AnyTensor& x);
inline AnyTensor adjoint(const AnyTensor& x) { return conjugate(x).transpose(); }
inline AnyTensor as_row(const AnyTensor& vectors) { return vectors.unsqueeze(-2); }
inline AnyTensor as_column(const AnyTensor& vectors) { return vectors.unsqueeze(-1); }
/// One number for each matrix, ready to broadcast against it.
inline AnyTensor per_matrix(const AnyTensor& numbers) { return as_column(as_column(numbers)); }

/// A matrix of `values[i] + values[j]`.
AnyTensor sums_of_pairs(const AnyTensor& values);

/// `x` with `values` added to the diagonal.
AnyTensor plus_diagonal(const AnyTensor& x, const AnyTensor& values);

/// What is below the diagonal of `x`, and half of the diagonal.
AnyTensor lower_half(const AnyTensor& x);

/// `x` followed by columns of zeros, up to `columns` in all.
AnyTensor with_zero_columns(const AnyTensor& x, std::int64_t columns);

/// The largest element of the vectors along the last axis, which are not negative, or 0 if they are empty.
AnyTensor largest_of(const AnyTensor& vectors);

/// The largest sum of the magnitudes in a column.
AnyTensor one_norm(const AnyTensor& a);

/// The gradient for the first `k` columns of the square and unitary `q`. Its other columns are any basis of what those
/// leave out, so they are taken to turn no more than they must.
AnyTensor leading_columns_gradient(const AnyTensor& q, const AnyTensor& gradient, std::int64_t k);

/// The matrices of a tensor as a kernel reads them, and room for what it says of each.
struct KernelBatch {
  explicit KernelBatch(const AnyTensor& a);

  /// Where a matrix has `status`, this makes its part of `result` NaN.
  void fill_with_nan(const AnyTensor& result, linalg_kernels::Status status) const;

  AnyTensor tensor;
  linalg_kernels::Matrices matrices;
  PoolVector<linalg_kernels::Status> statuses;
};

}  // namespace kiln::detail::matrices
