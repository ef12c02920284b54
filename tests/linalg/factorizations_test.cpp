// LU, Cholesky, QR, the singular value decomposition and eigenvalues.
#include "core/context.h"
#include "linalg/samples.h"

namespace kiln::test {
namespace {

/// Random, transposed, rank-deficient, ill-conditioned and empty matrices, small and not.
std::vector<AnyTensor> matrices_to_factor(DType dtype) {
  std::vector<AnyTensor> list;
  for (const Shape& shape : std::vector<Shape>{
           {1, 1}, {5, 3, 3}, {2, 6, 4}, {2, 4, 6}, {35, 35}, {40, 20}, {0, 0}, {3, 0}, {0, 3}, {0, 3, 3}}) {
    list.push_back(random_matrices(shape, dtype));
  }
  list.push_back(random_matrices({1, 2, 1, 1, 1, 1, 4, 4}, dtype).transpose());
  list.push_back(random_matrices({4}, dtype).expand({4, 4}));
  list.push_back(with_singular_values({1, 1e-5, 1e-10, 1e-15}, 4, 4, dtype));
  list.push_back(with_singular_values({0}, 3, 3, dtype));
  return list;
}

/// The error of a backward stable method, in epsilons, for elements of size 1.
double stable_error(const AnyTensor& a) { return 8.0 * static_cast<double>(a.dim(-2) + a.dim(-1)); }

void expect_orthonormal_columns(const AnyTensor& q, Where where = Where::current()) {
  expect_residual(matmul(adjoint_of(q), q), identity_matrix(q.dim(-1), q.dtype()), stable_error(q), 1, where);
}

TEST(Factorizations, LuAndQrReproduceTheMatrix) {
  for (const DType dtype : matrix_dtypes) {
    for (const AnyTensor& a : matrices_to_factor(dtype)) {
      const auto [p, l, u] = linalg::lu(a);
      expect_residual(matmul(p, matmul(l, u)), a, stable_error(a));
      expect_orthonormal_columns(p);
      expect_residual(triu(l), AnyTensor(eye(l.dim(-2), l.dim(-1))), 0);
      expect_residual(triu(u), u, 0);
      for (const bool complete : {false, true}) {
        const auto [q, r] = linalg::qr(a, {.complete = complete});
        EXPECT_EQ(q.dim(-1), complete ? a.dim(-2) : std::min(a.dim(-2), a.dim(-1)));
        expect_residual(matmul(q, r), a, stable_error(a));
        expect_orthonormal_columns(q);
        expect_residual(triu(r), r, 0);
      }
    }
  }
}

TEST(Factorizations, SvdReproducesTheMatrix) {
  for (const DType dtype : matrix_dtypes) {
    for (const AnyTensor& a : matrices_to_factor(dtype)) {
      for (const bool full : {false, true}) {
        const auto [u, s, vh] = linalg::svd(a, {.full_matrices = full});
        const std::int64_t k = s.dim(-1);
        EXPECT_EQ(u.dim(-1), full ? a.dim(-2) : k);
        EXPECT_EQ(vh.dim(-2), full ? a.dim(-1) : k);
        expect_residual(matmul(u.narrow(-1, 0, k) * s.unsqueeze(-2), vh.narrow(-2, 0, k)), a, stable_error(a));
        expect_orthonormal_columns(u);
        expect_orthonormal_columns(adjoint_of(vh));
        expect_identical(sort(s, -1, {.descending = true}).values, s);
        expect_residual(linalg::svdvals(a), s, stable_error(a));
      }
    }
  }
}

TEST(Factorizations, OfSquareMatrices) {
  for (const DType dtype : matrix_dtypes) {
    for (const AnyTensor& a : matrices_to_factor(dtype)) {
      if (a.dim(-2) != a.dim(-1)) continue;
      const auto [values, vectors] = linalg::eig(a);
      expect_residual(matmul(a, vectors), vectors * values.unsqueeze(-2), stable_error(a));
      expect_residual(sum(linalg::eigvals(a), -1), sum(a.diagonal(0, -2, -1), -1), 4 * stable_error(a));

      const AnyTensor hermitian = hermitian_part(a);
      const auto [l, v] = linalg::eigh(tril(hermitian));
      expect_residual(matmul(v * l.unsqueeze(-2), adjoint_of(v)), hermitian, stable_error(a));
      expect_orthonormal_columns(v);
      expect_identical(sort(l, -1).values, l);
      expect_residual(linalg::eigvalsh(hermitian), l, stable_error(a));

      const AnyTensor positive = hermitian + 2 * a.dim(-1) * identity_matrix(a.dim(-1), dtype);
      const AnyTensor root = linalg::cholesky(tril(positive));
      expect_residual(matmul(root, adjoint_of(root)), positive, stable_error(a));
      expect_residual(tril(root), root, 0);
    }
  }
}

TEST(Factorizations, KnownValues) {
  expect_values(linalg::cholesky(Tensor<2>{{4, 2}, {2, 10}}), {2, 0, 1, 3});
  expect_near(linalg::eigvalsh(Tensor<2>{{2, 1}, {1, 2}}), {1, 3}, 4 * f32_epsilon);
  expect_near(linalg::svdvals(Tensor<2>{{0, -3, 0}, {4, 0, 0}}), {4, 3}, 4 * f32_epsilon);
  expect_near(sort(imag(linalg::eigvals(Tensor<2>{{0, -2}, {2, 0}})), 0).values, {-2, 2}, 4 * f32_epsilon);
  expect_values(linalg::lu_factor(Tensor<2>{{1, 2}, {4, 4}}).pivots, {1, 1});
}

TEST(Factorizations, IndefiniteMatricesAreNamed) {
  const Tensor<3> a = {{{1, 0}, {0, 1}}, {{1, 2}, {2, 1}}};
  EXPECT_ERROR(ValueError, "cholesky: [2, 2, 2]: the matrix at [1] is not positive definite", linalg::cholesky(a));
  EXPECT_ERROR(ValueError, "the matrix is not positive definite", linalg::cholesky(ones({2, 2})));
}

TEST(FactorizationGradients, OfLuAndQr) {
  for (const DType dtype : {DType::f64, DType::c128}) {
    for (const auto& [m, n] : {std::pair(3, 3), std::pair(5, 3), std::pair(3, 5)}) {
      const AnyTensor a = with_singular_values({3, 2, 1.5}, m, n, dtype);
      expect_derivatives([](const AnyTensor& x) { return linalg::lu(x).l; }, a);
      expect_derivatives([](const AnyTensor& x) { return linalg::lu(x).u; }, a);
      expect_derivatives([](const AnyTensor& x) { return linalg::qr(x).q; }, a);
      expect_derivatives([](const AnyTensor& x) { return linalg::qr(x, {.complete = true}).r; }, a);
    }
    const auto complement = [](const AnyTensor& x) {
      const AnyTensor rest = linalg::qr(x, {.complete = true}).q.narrow(-1, 2, 2);
      return matmul(rest, adjoint_of(rest));
    };
    expect_derivatives(complement, random_matrices({2, 4, 2}, dtype));
  }
  const AnyTensor singular = f64_matrices({2, 4, 1, 2}, {2, 2});
  expect_derivatives([](const AnyTensor& x) { return linalg::lu(x).u; }, singular);
  expect_derivatives([](const AnyTensor& x) { return linalg::qr(x).r; }, f64_matrices({2, 0, 1, 0}, {2, 2}));
}

TEST(FactorizationGradients, OfSvd) {
  for (const DType dtype : {DType::f64, DType::c128}) {
    for (const auto& [m, n] : {std::pair(3, 3), std::pair(5, 3), std::pair(3, 5)}) {
      const AnyTensor a = with_singular_values({3, 2, 1}, m, n, dtype);
      expect_derivatives([](const AnyTensor& x) { return linalg::svdvals(x); }, a);
      const auto leading_pair = [](const AnyTensor& x) {
        const auto [u, s, vh] = linalg::svd(x);
        return matmul(u.narrow(-1, 0, 1), vh.narrow(-2, 0, 1)) + sum(square(abs(u)) * s, -1, keepdim);
      };
      expect_derivatives(leading_pair, a);
    }
    const auto null_space = [](const AnyTensor& x) {
      const AnyTensor rest = linalg::svd(x, {.full_matrices = true}).vh.narrow(-2, 2, 2);
      return matmul(adjoint_of(rest), rest);
    };
    expect_derivatives(null_space, random_matrices({2, 2, 4}, dtype));
  }
}

TEST(FactorizationGradients, OfCholeskyAndEigenvalues) {
  for (const DType dtype : {DType::f64, DType::c128}) {
    const AnyTensor a = random_matrices({2, 3, 3}, dtype) + diag(f64_matrices({3, 6, 9}, {3}));
    expect_derivatives([](const AnyTensor& x) { return linalg::cholesky(hermitian_part(x)); }, a);
    expect_derivatives([](const AnyTensor& x) { return linalg::eigvalsh(hermitian_part(x)); }, a);
    expect_derivatives([](const AnyTensor& x) { return square(abs(linalg::eigh(hermitian_part(x)).vectors)); }, a);
    expect_derivatives([](const AnyTensor& x) { return linalg::eigvals(x); }, a);
    expect_derivatives([](const AnyTensor& x) { return square(abs(linalg::eig(x).vectors)); }, a);

    const AnyTensor gradient =
        weighted_gradient([](const AnyTensor& x) { return linalg::cholesky(x); }, hermitian_part(a));
    expect_residual(gradient, adjoint_of(gradient), 0);
  }
}

/// One result of each operation, for matrices that are positive definite.
std::vector<MatrixFunction> every_operation() {
  using namespace linalg;  // NOLINT(google-build-using-namespace)
  using In = const AnyTensor&;
  return {[](In a) { return solve(a, ones_like(a)); },
          [](In a) { return solve_triangular(a, ones_like(a), Triangle::lower); },
          [](In a) { return lu_solve(lu_factor(a), ones_like(a)); },
          [](In a) { return inv(a); },
          [](In a) { return pinv(a); },
          [](In a) { return lstsq(a, ones_like(a)).solution; },
          [](In a) { return det(a); },
          [](In a) { return slogdet(a).log_abs; },
          [](In a) { return lu(a).u.diagonal(0, -2, -1); },
          [](In a) { return cholesky(a); },
          [](In a) { return qr(a).q; },
          [](In a) { return svd(a).u; },
          [](In a) { return eigh(a).vectors; },
          [](In a) { return real(eigvals(a)); },
          [](In a) { return matrix_norm(a, nuclear); },
          [](In a) { return cond(a); },
          [](In a) { return matrix_power(a, -3); },
          [](In a) { return matrix_exp(a); }};
}

AnyTensor positive_batch(std::int64_t count, std::int64_t n, DType dtype) {
  return hermitian_part(random_matrices({count, n, n}, dtype)) + n * identity_matrix(n, dtype);
}

TEST(EveryOperation, NanStaysInItsMatrix) {
  for (const double special : {not_a_number, inf}) {
    const AnyTensor clean = positive_batch(2, 3, DType::f32);
    const AnyTensor spoilt = clean.clone();
    spoilt.slice(0, 2, 1).fill(special);
    int number = 0;
    for (const MatrixFunction& function : every_operation()) {
      SCOPED_TRACE(number++);
      const AnyTensor result = function(spoilt);
      expect_all(result.slice(0), not_a_number);
      expect_identical(result.slice(1), function(clean).slice(1));
      expect_identical(weighted_gradient(function, spoilt).slice(1), weighted_gradient(function, clean).slice(1));
    }
    EXPECT_ERROR(ValueError, "the matrix at [0] is not finite", linalg::matrix_rank(spoilt));
  }
}

TEST(EveryOperation, EmptyBatchesHaveGradients) {
  int number = 0;
  for (const MatrixFunction& function : every_operation()) {
    SCOPED_TRACE(number++);
    expect_type(weighted_gradient(function, positive_batch(0, 3, DType::f32)), DType::f32, {0, 3, 3});
  }
}

TEST(EveryOperation, AutocastChangesNothing) {
  const AnyTensor a = positive_batch(1, 24, DType::f32);
  for (const MatrixFunction& function : every_operation()) {
    const AnyTensor result = function(a);
    const AnyTensor gradient = weighted_gradient(function, a);
    const detail::ContextScope rounded(detail::current_context.precision, detail::Precision::bf16);
    expect_identical(function(a), result);
    expect_identical(weighted_gradient(function, a), gradient);
  }
}

TEST(EveryOperation, GradientsSeeTheValuesAtTheCall) {
  const AnyTensor a = positive_batch(2, 3, DType::f64);
  for (const MatrixFunction& function : every_operation()) {
    const AnyTensor leaf = a.require_grad();
    const AnyTensor result = function(leaf);
    {
      const NoGrad untracked;
      leaf.fill(0);
      result.fill(0);
    }
    const AnyTensor weights = random_matrices(result.shape(), result.dtype(), 7);
    expect_identical(backward(result, weights)[leaf], weighted_gradient(function, a));
  }
}

TEST(Eig, TrackingDoesNotChangeTheOrderOfTheValues) {
  // From about this size on, LAPACK's order depends on whether it also computes the vectors.
  const AnyTensor a = random_matrices({2, 200, 200});
  expect_residual(linalg::eigvals(a.require_grad()), linalg::eigvals(a), 1e4, 10);
}

}  // namespace
}  // namespace kiln::test
