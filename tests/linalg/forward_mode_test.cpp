// Forward mode through linear algebra, which needs each rule to be recorded as a linear function of its gradient.
#include <gtest/gtest.h>

#include "kiln/kiln.h"
#include "kiln/linalg.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

using SweptFunction = AnyTensor (*)(const AnyTensor& a);

/// The bound allows for a condition number of about a hundred, and for terms of about 1 that cancel.
void expect_modes_agree(SweptFunction function, const AnyTensor& a, Where where = Where::current()) {
  const AnyTensor reverse = jacobian(function, a, {.mode = JacobianMode::reverse});
  const double bound = 256 * f64_epsilon * (1 + max(abs(reverse)).item<double>());
  expect_within(jacobian(function, a, {.mode = JacobianMode::forward}), reverse.to_vector<double>(),
                Values(static_cast<std::size_t>(reverse.size()), bound), where);
}

AnyTensor well_conditioned(std::int64_t rows, std::int64_t columns) {
  return floats(uniform(rows * columns, 1), {rows, columns}, DType::f64) +
         2 * eye(rows, columns, {.dtype = DType::f64});
}

AnyTensor all_elements(const AnyTensor& a, const AnyTensor& b) { return cat({a.flatten(), b.flatten()}); }

#define OF_MATRIX(...) [](const AnyTensor& a) -> AnyTensor { return __VA_ARGS__; }

TEST(LinalgForwardMode, SquareMatrices) {
  const AnyTensor square = well_conditioned(3, 3);
  expect_modes_agree(OF_MATRIX(linalg::solve(a, sin(a)) + linalg::inv(a)), square);
  expect_modes_agree(OF_MATRIX(linalg::solve_triangular(a, sin(a), linalg::Triangle::lower)), square);
  expect_modes_agree(OF_MATRIX(linalg::lu_solve(linalg::lu_factor(a), sin(a))), square);
  expect_modes_agree(OF_MATRIX(linalg::cholesky_solve(linalg::cholesky(matmul(a, a.transpose())), sin(a))), square);
  expect_modes_agree(OF_MATRIX(linalg::det(a) + linalg::slogdet(a).log_abs), square);
  expect_modes_agree(OF_MATRIX(all_elements(linalg::eigh(a).values, linalg::eigh(a).vectors)), square);
  expect_modes_agree(OF_MATRIX(abs(all_elements(linalg::eig(a).values, linalg::eig(a).vectors))), square);
  expect_modes_agree(OF_MATRIX(linalg::matrix_exp(a) + linalg::matrix_power(a, -2)), square);
  expect_modes_agree(OF_MATRIX(linalg::matrix_norm(a, linalg::nuclear) + linalg::cond(a)), square);
}

TEST(LinalgForwardMode, RectangularMatrices) {
  for (const AnyTensor& matrix : {well_conditioned(3, 2), well_conditioned(2, 3)}) {
    expect_modes_agree(OF_MATRIX(all_elements(linalg::qr(a).q, linalg::qr(a).r)), matrix);
    expect_modes_agree(OF_MATRIX(all_elements(linalg::lu(a).l, linalg::lu(a).u)), matrix);
    expect_modes_agree(OF_MATRIX(all_elements(linalg::svd(a).u * linalg::svdvals(a), linalg::svd(a).vh)), matrix);
    expect_modes_agree(OF_MATRIX(all_elements(linalg::pinv(a), linalg::lstsq(a, sin(a)).solution)), matrix);
  }
}

TEST(LinalgForwardMode, EqualEigenvaluesAndSingularMatrices) {
  const auto exponential = [](const AnyTensor& a) -> AnyTensor {
    const auto [values, vectors] = linalg::eigh(a + a.transpose());
    return matmul(vectors * exp(values), vectors.transpose());
  };
  const AnyTensor identity = eye(2, {.dtype = DType::f64});
  expect_modes_agree(exponential, identity);
  const AnyTensor direction = well_conditioned(2, 2);
  expect_near(jvp(exponential, identity, direction).product,
              ((direction + direction.transpose()) * exp(2 * max(identity))).to_vector<double>(), 64 * f64_epsilon);
  expect_modes_agree(OF_MATRIX(linalg::det(a)), ones_like(identity));
}

#undef OF_MATRIX

}  // namespace
}  // namespace kiln::test
