// Factorizations and solvers on host memory. They record no gradients.
//
// Every array holds one item for each matrix of a batch, with no gaps, and matrices are row-major. Inputs are not
// changed, and must not overlap outputs. Outputs are written whole, zeros included. Any size may be 0.
//
// Small real matrices go to Kiln's own kernels, and all others to LAPACK. The choice depends only on the dtype and on
// the shape of one problem. Each function throws `ShapeError` for sizes that LAPACK's integers cannot hold.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::linalg_kernels {

/// What became of one matrix. It never affects the other matrices of the batch.
enum class Status : std::uint8_t {
  ok,
  /// A pivot is zero, or no larger than the rounding errors that made it. An LU factorization is valid all the same,
  /// but a solution is unspecified.
  singular,
  /// The matrix is not positive definite. The factor is unspecified.
  indefinite,
  /// The part of the matrix that is read holds NaN or an infinity. All its results are NaN, and its pivots swap
  /// nothing.
  not_finite,
  /// An iteration reached its limit. All the results are NaN.
  no_convergence,
};

/// `count` matrices of f32, f64, c64 or c128. Below, m is `rows`, n is `columns`, and k is the smaller of them.
struct Matrices {
  DType dtype;
  std::int64_t count;
  std::int64_t rows;
  std::int64_t columns;
  const void* data;
};

/// Whether a solver takes its matrix as it is, transposed, or transposed and conjugated.
enum class Transpose : std::uint8_t { no, yes, conjugate };

/// The right-hand sides `b` and the solutions `x` of square systems, both [n, columns]. `b` is not checked for NaN,
/// which spreads as in any arithmetic.
struct Sides {
  std::int64_t columns;
  const void* b;
  void* x;
};

/// P A = L U, with partial pivoting. `factors` [m, n] gets U on and above the diagonal, and L, whose diagonal of ones
/// is implied, below it. P swaps row i with row `pivots[i]`, for i = 0, 1, ..., k - 1 in turn. Rows count from 0.
void lu(const Matrices& a, void* factors, std::int32_t* pivots, Status* status);

/// Solves A X = B. Unless `factors` and `pivots` are null, they get what `lu` gives.
void solve(const Matrices& a, const Sides& sides, void* factors, std::int32_t* pivots, Status* status);

/// Solves op(A) X = B, given what `lu` made of A. Nothing is checked, so a zero pivot gives infinities or NaN.
void solve_lu(const Matrices& factors, const std::int32_t* pivots, Transpose transpose, const Sides& sides);

/// The part of a matrix that is read, before any transposition. A unit diagonal is not read.
struct Triangle {
  bool upper = false;
  bool unit = false;
};

/// Solves op(A) X = B. A triangular matrix is singular only if its diagonal holds a zero.
void solve_triangular(const Matrices& a, Triangle triangle, Transpose transpose, const Sides& sides, Status* status);

/// A = L L^H, from the lower triangle of A. Imaginary parts on the diagonal are ignored.
void cholesky(const Matrices& a, void* l, Status* status);

/// A = Q R by Householder reflections, with LAPACK's signs. Q is [m, k] and R is [k, n], or if `complete` they are
/// [m, m] and [m, n]. `q` may be null.
void qr(const Matrices& a, bool complete, void* q, void* r, Status* status);

/// A = U diag(s) V^H, where `s` [k] is real and descends. U is [m, k] and V^H is [k, n], or if `full` they are [m, m]
/// and [n, n]. `u` and `vh` may both be null.
void svd(const Matrices& a, bool full, void* u, void* s, void* vh, Status* status);

/// The real eigenvalues [n], ascending, of the Hermitian matrix that has A's lower triangle. The columns of `vectors`
/// [n, n], which may be null, are orthonormal eigenvectors.
void eigh(const Matrices& a, void* values, void* vectors, Status* status);

/// The eigenvalues [n] of any square matrix, in no particular order. The columns of `vectors` [n, n], which may be
/// null, are right eigenvectors of norm 1. Both are complex, of A's precision, even if A is real.
void eig(const Matrices& a, void* values, void* vectors, Status* status);

}  // namespace kiln::detail::linalg_kernels
