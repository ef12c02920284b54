/// \file
/// Linear algebra. A program that includes this links `kiln::linalg`.
///
/// The last two axes of a `Float` or `Complex` tensor are a matrix, and those before them are a batch, which
/// broadcasts. Every function throws `ShapeError` if the sizes do not fit. Every result but a rank has a gradient. In
/// those, a matrix that holds NaN or an infinity gives NaN, and leaves the rest of its batch alone. Below, a matrix is
/// [m, n], k is the smaller of those sizes, and ^H is the conjugate transpose.
#pragma once

#include "kiln/linalg/options.h"
#include "kiln/linalg/results.h"
#include "kiln/linalg/untyped.h"
#include "kiln/tensor.h"

namespace kiln::linalg {

/// \name Linear systems
/// `b` is a vector if it has exactly one axis. Otherwise it is [..., n, columns], with a system in each column. A
/// matrix that is broadcast is factored once.
/// @{

/// The x of `a x = b`. Throws `ValueError` if a matrix is singular to within rounding, and says which.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto solve(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b) {
  return detail::matrices::solution<RankA, KindA, RankB, KindB>(
      detail::matrices::solve(detail::matrices::operand(a), detail::matrices::right_side(b)));
}

/// The same for one triangle of `a`; the other is not read. Throws `ValueError` for a zero on the diagonal.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto solve_triangular(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b, Triangle triangle,
                                    const TriangularOptions& options = {}) {
  return detail::matrices::solution<RankA, KindA, RankB, KindB>(detail::matrices::solve_triangular(
      detail::matrices::operand(a), detail::matrices::right_side(b), triangle, options));
}

/// Factors square matrices for any number of calls of `lu_solve`. Throws as `solve` does.
template <int Rank, Kind K>
[[nodiscard]] auto lu_factor(const Tensor<Rank, K>& a) {
  return detail::matrices::typed_parts<LuFactors<Rank, K>>(detail::matrices::lu_factor(detail::matrices::operand(a)));
}

/// `solve(a, b)`, given `lu_factor(a)`.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto lu_solve(const LuFactors<RankA, KindA>& a, const Tensor<RankB, KindB>& b) {
  return detail::matrices::solution<RankA, KindA, RankB, KindB>(
      detail::matrices::lu_solve(detail::matrices::operand(a.factors), a.pivots, detail::matrices::right_side(b)));
}

/// `solve(a, b)`, given `l = cholesky(a)`.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto cholesky_solve(const Tensor<RankA, KindA>& l, const Tensor<RankB, KindB>& b) {
  return detail::matrices::solution<RankA, KindA, RankB, KindB>(
      detail::matrices::cholesky_solve(detail::matrices::operand(l), detail::matrices::right_side(b)));
}

/// Among the x that minimize `|a x - b|`, the one of least norm. `a` may have any shape and rank.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto lstsq(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b,
                         const RankOptions& options = {}) {
  using Result = LeastSquares<RankA, detail::matrices::solution_rank(RankA, RankB),
                              detail::tensor_kind<Tensor<RankA, KindA>, Tensor<RankB, KindB>>()>;
  return detail::matrices::typed_parts<Result>(
      detail::matrices::lstsq(detail::matrices::operand(a), detail::matrices::right_side(b), options));
}

/// The inverse. Throws as `solve` does, which is faster and more accurate than multiplying by this.
template <int Rank, Kind K>
[[nodiscard]] auto inv(const Tensor<Rank, K>& a) {
  return detail::typed<Rank, K>(detail::matrices::inv(detail::matrices::operand(a)));
}

/// The Moore-Penrose pseudoinverse, [n, m].
template <int Rank, Kind K>
[[nodiscard]] auto pinv(const Tensor<Rank, K>& a, const RankOptions& options = {}) {
  return detail::typed<Rank, K>(detail::matrices::pinv(detail::matrices::operand(a), options));
}

/// @}
/// \name Factorizations
/// @{

/// `a = p l u`, with partial pivoting. `a` may be rectangular or singular.
template <int Rank, Kind K>
[[nodiscard]] auto lu(const Tensor<Rank, K>& a) {
  return detail::matrices::typed_parts<Lu<Rank, K>>(detail::matrices::lu(detail::matrices::operand(a)));
}

/// The lower triangular l of `a = l l^H`. Only the lower triangle of `a` is read. Throws `ValueError` if a matrix is
/// not positive definite, and says which.
template <int Rank, Kind K>
[[nodiscard]] auto cholesky(const Tensor<Rank, K>& a) {
  return detail::typed<Rank, K>(detail::matrices::cholesky(detail::matrices::operand(a)));
}

/// `a = q r`.
template <int Rank, Kind K>
[[nodiscard]] auto qr(const Tensor<Rank, K>& a, const QrOptions& options = {}) {
  return detail::matrices::typed_parts<Qr<Rank, K>>(detail::matrices::qr(detail::matrices::operand(a), options));
}

/// `a = u diag(s) vh`. Unlike NumPy's, it is the reduced decomposition by default.
template <int Rank, Kind K>
[[nodiscard]] auto svd(const Tensor<Rank, K>& a, const SvdOptions& options = {}) {
  return detail::matrices::typed_parts<Svd<Rank, K>>(detail::matrices::svd(detail::matrices::operand(a), options));
}

/// The `s` of `svd`.
template <int Rank, Kind K>
[[nodiscard]] auto svdvals(const Tensor<Rank, K>& a) {
  return detail::matrices::reduced<Rank, 1, Float, K>(detail::matrices::svdvals(detail::matrices::operand(a)));
}

/// The eigenvalues, ascending, and orthonormal eigenvectors of a symmetric or Hermitian matrix. Only its lower triangle
/// is read.
template <int Rank, Kind K>
[[nodiscard]] auto eigh(const Tensor<Rank, K>& a) {
  return detail::matrices::typed_parts<Eigh<Rank, K>>(detail::matrices::eigh(detail::matrices::operand(a)));
}

/// The `values` of `eigh`.
template <int Rank, Kind K>
[[nodiscard]] auto eigvalsh(const Tensor<Rank, K>& a) {
  return detail::matrices::reduced<Rank, 1, Float, K>(detail::matrices::eigvalsh(detail::matrices::operand(a)));
}

/// The eigenvalues, in no particular order, and the eigenvectors of any square matrix.
template <int Rank, Kind K>
[[nodiscard]] auto eig(const Tensor<Rank, K>& a) {
  return detail::matrices::typed_parts<Eig<Rank, K>>(detail::matrices::eig(detail::matrices::operand(a)));
}

/// The `values` of `eig`, though perhaps in another order.
template <int Rank, Kind K>
[[nodiscard]] auto eigvals(const Tensor<Rank, K>& a) {
  return detail::matrices::reduced<Rank, 1, Complex, K>(detail::matrices::eigvals(detail::matrices::operand(a)));
}

/// @}
/// \name One number for each matrix
/// @{

/// The determinant. The product of the pivots overflows only if the result does.
template <int Rank, Kind K>
[[nodiscard]] auto det(const Tensor<Rank, K>& a) {
  return detail::matrices::reduced<Rank, 2, K>(detail::matrices::det(detail::matrices::operand(a)));
}

/// The determinant as `sign * exp(log_abs)`.
template <int Rank, Kind K>
[[nodiscard]] auto slogdet(const Tensor<Rank, K>& a) {
  return detail::matrices::typed_parts<Slogdet<Rank, K>>(detail::matrices::slogdet(detail::matrices::operand(a)));
}

/// The number of singular values that do not count as zero, as i64. Throws `ValueError` for NaN or an infinity.
template <int Rank, Kind K>
[[nodiscard]] auto matrix_rank(const Tensor<Rank, K>& a, const RankOptions& options = {}) {
  return detail::matrices::reduced<Rank, 2, Int, K>(
      detail::matrices::matrix_rank(detail::matrices::operand(a), options));
}

/// `matrix_norm(a)`, `matrix_norm(a, nuclear)` or `matrix_norm(a, 2)`.
template <int Rank, Kind K>
[[nodiscard]] auto matrix_norm(const Tensor<Rank, K>& a, NormOrder order = frobenius) {
  return detail::matrices::reduced<Rank, 2, Float, K>(
      detail::matrices::matrix_norm(detail::matrices::operand(a), order));
}

/// The condition number: the norm of `a` times that of its inverse, or infinity if it has none. For the orders 2 and
/// -2 it is a ratio of singular values, and `a` may be rectangular.
template <int Rank, Kind K>
[[nodiscard]] auto cond(const Tensor<Rank, K>& a, NormOrder order = 2) {
  return detail::matrices::reduced<Rank, 2, Float, K>(detail::matrices::cond(detail::matrices::operand(a), order));
}

/// @}
/// \name Functions of square matrices
/// @{

/// A product of `exponent` factors `a`. A negative exponent takes the inverse, and throws as `inv` does.
template <int Rank, Kind K>
[[nodiscard]] auto matrix_power(const Tensor<Rank, K>& a, detail::Size exponent) {
  return detail::typed<Rank, K>(detail::matrices::matrix_power(detail::matrices::operand(a), exponent));
}

/// The matrix exponential, `1 + a + a a / 2 + ...`.
template <int Rank, Kind K>
[[nodiscard]] auto matrix_exp(const Tensor<Rank, K>& a) {
  return detail::typed<Rank, K>(detail::matrices::matrix_exp(detail::matrices::operand(a)));
}

/// @}

}  // namespace kiln::linalg
