// Determinants, norms, powers and the exponential.
#include <cmath>
#include <limits>
#include <numbers>

#include "linalg/samples.h"

namespace kiln::test {
namespace {

AnyTensor determinant_of(const AnyTensor& a) { return linalg::det(a); }

TEST(Determinants, KnownValues) {
  const Tensor<3> a = {{{1, 2}, {4, 4}}, {{2, 0}, {0, 3}}, {{1, 2}, {2, 4}}};
  expect_tensor(linalg::det(a), {3}, {-4, 6, 0});
  const auto [sign, log_abs] = linalg::slogdet(a);
  expect_values(sign, {-1, 1, 0});
  expect_near(log_abs, {std::log(4), std::log(6), -inf}, f32_epsilon);
  expect_tensor(linalg::det(zeros({2, 0, 0})), {2}, {1, 1});
  expect_tensor(linalg::slogdet(zeros({0, 0})).log_abs, {}, {0});

  const Tensor<2, Complex> z = make_complex(Tensor<2>{{0, 2}, {0, 0}}, Tensor<2>{{0, 0}, {4, 0}});
  expect_values(as_real(linalg::det(z)), {0, -8});
  expect_values(as_real(linalg::slogdet(z).sign), {0, -1});
}

TEST(Determinants, PivotsDoNotOverflowOnTheWay) {
  expect_values(linalg::det(diag(Tensor<1>{0x1p100, 0x1p100, 0x1p-100, 0x1p-99})), {2});
  const AnyTensor wide = diag(f64_matrices({0x1p-900, 0x1p-900, 0x1p900, -0x1p901}, {4}));
  expect_values(linalg::det(wide), {-2});
  expect_values(as_real(linalg::det(wide.to(DType::c128))), {-2, 0});
  const AnyTensor huge = identity_matrix(3) * 0x1p1000;
  expect_values(linalg::det(huge), {inf});
  expect_near(linalg::slogdet(huge).log_abs, {3000 * std::numbers::ln2}, 2 * f64_epsilon);
}

TEST(Determinants, GradientsAtEveryRank) {
  for (const DType dtype : {DType::f64, DType::c128}) {
    const AnyTensor regular = with_singular_values({2, 1, 0.5}, 3, 3, dtype);
    expect_derivatives([](const AnyTensor& x) { return linalg::slogdet(x).log_abs; }, regular);
    expect_derivatives(determinant_of, regular);
    expect_derivatives(determinant_of, identity_matrix(1, dtype) * 0);
    expect_derivatives(determinant_of, stack({regular, f64_matrices(sequence(9, 1), {3, 3}).to(dtype), regular * 0,
                                              with_singular_values({2, 1, 1e-12}, 3, 3, dtype),
                                              with_singular_values({2}, 3, 3, dtype)}));
  }
  expect_derivatives([](const AnyTensor& x) { return linalg::slogdet(x).sign; }, random_matrices({3, 3}, DType::c128));

  const Tensor<2> tiny = diag(Tensor<1>{0x1p-100, 0x1p-90}).require_grad();
  expect_near(backward(linalg::det(tiny))[tiny], {0x1p-90, 0, 0, 0x1p-100}, f32_epsilon);
}

TEST(MatrixNorms, KnownValues) {
  const Tensor<2> a = {{1, -2, 0}, {2, 4, 0}};
  // The singular values have the product 8, and their squares the sum 25.
  const double largest = (std::sqrt(41) + 3) / 2;
  const std::vector<std::pair<linalg::NormOrder, double>> cases = {{linalg::frobenius, 5},
                                                                   {linalg::nuclear, std::sqrt(41)},
                                                                   {1, 6},
                                                                   {-1, 0},
                                                                   {2, largest},
                                                                   {-2, largest - 3},
                                                                   {inf, 6},
                                                                   {-inf, 3}};
  for (const auto& [order, expected] : cases) {
    expect_near(linalg::matrix_norm(a, order), {expected}, 8 * f32_epsilon);
    expect_near(linalg::matrix_norm(make_complex(0, a), order), {expected}, 8 * f32_epsilon);
    const auto of_order = [&, its = order](const AnyTensor& x) { return linalg::matrix_norm(x, its); };
    expect_derivatives(of_order, random_matrices({2, 2, 3}));
  }
  expect_near(linalg::matrix_norm(a * 1e30), {5e30}, 4 * f32_epsilon);
  expect_tensor(linalg::matrix_norm(zeros({2, 0, 3}), 2), {2}, {0, 0});
  EXPECT_ERROR(ShapeError, "has no norm of order -2", linalg::matrix_norm(zeros({0, 3}), -2));
  EXPECT_ERROR(ValueError, "matrix_norm: the order is 3", linalg::matrix_norm(a, 3));
}

TEST(MatrixNorms, ConditionNumbers) {
  const Tensor<3> a = {{{4, 0}, {0, -0.5}}, {{0, 0}, {0, 0}}};
  expect_near(linalg::cond(a), {8, inf}, 4 * f32_epsilon);
  expect_near(linalg::cond(a, 1), {8, inf}, 0);
  expect_near(linalg::cond(a, linalg::nuclear), {4.5 * 2.25, inf}, 4 * f32_epsilon);
  expect_near(linalg::cond(with_singular_values({8, 2}, 2, 3), -2), {0.25}, 16 * f64_epsilon);
  EXPECT_ERROR(ShapeError, "must be square", linalg::cond(ones({2, 3}), 1));
  EXPECT_ERROR(ShapeError, "empty", linalg::cond(ones({0, 0})));
  expect_derivatives([](const AnyTensor& x) { return linalg::cond(x) + linalg::cond(x, linalg::frobenius); },
                     with_singular_values({3, 2, 1}, 3, 3));
}

TEST(MatrixFunctions, Powers) {
  const Tensor<2> a = {{1, 1}, {1, 0}};
  expect_values(linalg::matrix_power(a, 10), {89, 55, 55, 34});
  expect_values(linalg::matrix_power(a, -3), {-1, 2, 2, -3});
  expect_values(linalg::matrix_power(a * not_a_number, 0), {1, 0, 0, 1});
  expect_values(linalg::matrix_power(-eye(2), std::numeric_limits<std::int64_t>::min()), {1, 0, 0, 1});
  linalg::matrix_power(a, 1).fill(7);
  expect_values(a, {1, 1, 1, 0});
  for (const int exponent : {0, 5, -2}) {
    expect_derivatives([&](const AnyTensor& x) { return linalg::matrix_power(x, exponent); },
                       with_singular_values({1.5, 1, 0.5}, 3, 3));
  }
}

TEST(MatrixFunctions, ExponentialsOfRotations) {
  // Each matrix of the batch is scaled by its own norm, so the small ones lose nothing to the large.
  const Values angles = {0, 1e-8, 0.9, 3, 1000};
  const AnyTensor result = linalg::matrix_exp(f64_matrices(angles, {5, 1, 1}) * f64_matrices({0, -1, 1, 0}, {2, 2}));
  for (std::size_t i = 0; i < angles.size(); ++i) {
    const double t = angles[i];
    expect_near(result.slice(i), {std::cos(t), -std::sin(t), std::sin(t), std::cos(t)},
                8 * f64_epsilon * std::max(1.0, t));
  }
  const Tensor<2, Complex> turn = make_complex(0, Tensor<2>{{2}});
  expect_near(as_real(linalg::matrix_exp(turn)), {std::cos(2), std::sin(2)}, f32_epsilon);
}

TEST(MatrixFunctions, ExponentialsOfHardMatrices) {
  const double e = std::numbers::e;
  expect_near(linalg::matrix_exp(f64_matrices({1, 1e12, 0, -1}, {2, 2})), {e, 1e12 * std::sinh(1), 0, 1 / e},
              4 * f64_epsilon);
  expect_values(linalg::matrix_exp(Tensor<2>{{0, 0x1p100}, {0, 0}}), {1, 0x1p100, 0, 1});
  expect_near(linalg::matrix_exp(diag(Tensor<1>{-1e4, -50, 1})).diagonal(), {0, std::exp(-50), e}, f32_epsilon);
  expect_values(linalg::matrix_exp(f64_matrices({-1e300, 1e300}, {2, 1, 1})), {0, inf});
  expect_type(linalg::matrix_exp(zeros({2, 0, 0})), DType::f32, {2, 0, 0});
}

TEST(MatrixFunctions, ASlowRateIsNotLostBesideAFastOne) {
  for (const double fast : {1e3, 1e10, 1e20}) {
    const AnyTensor chain = f64_matrices({-fast, 0, 0, fast, -40, 0, 0, 40, -1}, {3, 3});
    const AnyTensor result = linalg::matrix_exp(chain);
    expect_residual(result.slice(1, 1) / std::exp(-40), f64_matrices({1}, {}), 160);
    expect_residual(result.slice(2, 2) / std::exp(-1), f64_matrices({1}, {}), 8);
    expect_residual(result.slice(2, 1) / (40 * (std::exp(-1) - std::exp(-40)) / 39), f64_matrices({1}, {}), 16);
  }
}

TEST(MatrixFunctions, TheComplexFrobeniusNormIsSmoothAtAZeroElement) {
  expect_derivatives([](const AnyTensor& x) { return linalg::matrix_norm(x); }, identity_matrix(2, DType::c128));
}

TEST(MatrixFunctions, GradientOfTheExponential) {
  for (const DType dtype : {DType::f64, DType::c128}) {
    expect_derivatives([](const AnyTensor& x) { return linalg::matrix_exp(x); },
                       random_matrices({3, 3, 3}, dtype) * f64_matrices({0, 0.2, 3}, {3, 1, 1}));
  }
}

}  // namespace
}  // namespace kiln::test
