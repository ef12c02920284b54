/// \file
/// The results of the functions of `kiln::linalg` that have several, for `auto [u, s, vh] = linalg::svd(a)`.
///
/// `Rank` and `K` are those of the input, whose matrices are [m, n]; k is the smaller of these sizes. For an
/// `AnyTensor` each member is an `AnyTensor`.
#pragma once

#include "kiln/tensor.h"

namespace kiln {

namespace detail::matrices {

/// A tensor of kind `K` with `Fewer` axes less than `Rank`, or an `AnyTensor` if an operand is one.
template <int Rank, int Fewer, Kind K, Kind OperandKind = K>
using Reduced = ResultTensor<(Rank < Fewer ? dynamic : Rank - Fewer), K, OperandKind>;

}  // namespace detail::matrices

namespace linalg {

/// The result of `lu`.
template <int Rank, Kind K = Float>
struct Lu {
  /// A permutation matrix, [m, m].
  Tensor<Rank, K> p;
  /// [m, k], lower triangular, with ones on the diagonal.
  Tensor<Rank, K> l;
  /// [k, n], upper triangular.
  Tensor<Rank, K> u;
};

/// The result of `lu_factor`.
template <int Rank, Kind K = Float>
struct LuFactors {
  /// u on and above the diagonal, and l below it.
  Tensor<Rank, K> factors;
  /// [n], in i32. Row i was swapped with row `pivots(i)`, for i = 0, 1, ... in turn.
  detail::matrices::Reduced<Rank, 1, Int, K> pivots;
};

/// The result of `qr`.
template <int Rank, Kind K = Float>
struct Qr {
  /// [m, k], or [m, m] if complete, with orthonormal columns.
  Tensor<Rank, K> q;
  /// [k, n], or [m, n] if complete, and upper triangular. Its diagonal is real, and may be negative.
  Tensor<Rank, K> r;
};

/// The result of `svd`.
template <int Rank, Kind K = Float>
struct Svd {
  /// [m, k], or [m, m] if full, with orthonormal columns.
  Tensor<Rank, K> u;
  /// The k singular values, descending.
  detail::matrices::Reduced<Rank, 1, Float, K> s;
  /// [k, n], or [n, n] if full, with orthonormal rows.
  Tensor<Rank, K> vh;
};

/// The result of `eigh`.
template <int Rank, Kind K = Float>
struct Eigh {
  detail::matrices::Reduced<Rank, 1, Float, K> values;
  /// Each column is the eigenvector of one value.
  Tensor<Rank, K> vectors;
};

/// The result of `eig`, which is `Complex` even for a real matrix.
template <int Rank, Kind K = Float>
struct Eig {
  detail::matrices::Reduced<Rank, 1, Complex, K> values;
  /// Each column is the eigenvector of one value, and has norm 1.
  detail::ResultTensor<Rank, Complex, K> vectors;
};

/// The result of `slogdet`.
template <int Rank, Kind K = Float>
struct Slogdet {
  /// It has magnitude 1, or is 0 if the determinant is.
  detail::matrices::Reduced<Rank, 2, K> sign;
  /// The logarithm of the determinant's magnitude.
  detail::matrices::Reduced<Rank, 2, Float, K> log_abs;
};

/// The result of `lstsq`.
template <int Rank, int SolutionRank, Kind K = Float>
struct LeastSquares {
  /// [n, columns], or [n] for a vector.
  detail::ResultTensor<SolutionRank, K> solution;
  /// The sum of the squares of `a x - b` in each column, whatever the shape and rank of `a`.
  detail::matrices::Reduced<SolutionRank, 1, Float, K> residuals;
  /// The rank of each matrix of `a`, in i64. It is 0 for one that is not finite.
  detail::matrices::Reduced<Rank, 2, Int, K> rank;
  /// Those of each matrix of `a`, descending.
  detail::matrices::Reduced<Rank, 1, Float, K> singular_values;
};

}  // namespace linalg
}  // namespace kiln
