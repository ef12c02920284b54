// Gradients at equal eigenvalues and singular values, where the usual formulas are 0 / 0.
#include "linalg/samples.h"

namespace kiln::test {
namespace {

AnyTensor function_of_eigenvalues(const AnyTensor& a, const MatrixFunction& function) {
  const auto [l, v] = linalg::eigh(hermitian_part(a));
  return matmul(v * function(l).unsqueeze(-2), adjoint_of(v));
}

AnyTensor exponential_by_eigh(const AnyTensor& a) {
  return function_of_eigenvalues(a, [](const AnyTensor& l) { return exp(l); });
}

AnyTensor root_by_eigh(const AnyTensor& a) {
  return function_of_eigenvalues(a, [](const AnyTensor& l) { return sqrt(l); });
}

AnyTensor exponential_by_series(const AnyTensor& a) { return linalg::matrix_exp(hermitian_part(a)); }

AnyTensor with_eigenvalues(const Values& values, DType dtype = DType::f64) {
  const auto n = static_cast<std::int64_t>(values.size());
  const AnyTensor q = linalg::qr(random_matrices({n, n}, dtype)).q;
  return matmul(q * f64_matrices(values, {n}), adjoint_of(q));
}

AnyTensor polar_factor(const AnyTensor& a) {
  const auto [u, s, vh] = linalg::svd(a);
  return matmul(u, vh);
}

AnyTensor sinh_of_singular_values(const AnyTensor& a) {
  const auto [u, s, vh] = linalg::svd(a);
  return matmul(u * sinh(s).unsqueeze(-2), vh);
}

TEST(EqualValues, FunctionsOfHermitianMatrices) {
  for (const DType dtype : {DType::f64, DType::c128}) {
    for (const AnyTensor& a : {identity_matrix(3, dtype), identity_matrix(3, dtype) * 0,
                               with_eigenvalues({1, 1, 1}, dtype), with_eigenvalues({-1, -1, 0.5, 2, 2}, dtype)}) {
      expect_derivatives(exponential_by_eigh, a);
      expect_derivatives([](const AnyTensor& x) { return sum(exp(linalg::eigvalsh(hermitian_part(x)))); }, a);
    }
  }
}

TEST(EqualValues, GradientIsAccurateAtEveryGap) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (double gap = 1e-17; gap < 1; gap *= 10) {
      const AnyTensor a = with_eigenvalues({1, 1 + gap, 1 + 2 * gap, 0.25}).to(dtype);
      const AnyTensor expected = weighted_gradient(exponential_by_series, a);
      // The error is largest just beyond the gap of epsilon^0.6 up to which limits are taken.
      const double bound = 4 * std::pow(epsilon_for(a), 0.4);
      EXPECT_LE(largest_entry(weighted_gradient(exponential_by_eigh, a) - expected), bound) << gap;
    }
  }
}

TEST(EqualValues, ThePolarFactorLosesNothingNearATie) {
  for (double gap = 1e-7; gap < 1; gap *= 10) {
    const AnyTensor a = with_singular_values({1 + 2 * gap, 1 + gap, 1}, 3, 3, DType::f32);
    expect_residual(weighted_gradient(polar_factor, a), weighted_gradient(polar_factor, a.to(DType::f64)).to(a.dtype()),
                    32);
  }
}

TEST(EqualValues, FunctionsOfSingularValues) {
  for (const DType dtype : {DType::f64, DType::c128}) {
    for (const auto& [m, n] : {std::pair(3, 3), std::pair(4, 3), std::pair(3, 5)}) {
      const AnyTensor exact = AnyTensor(eye(m, n)).to(dtype);
      for (const AnyTensor& a : {exact, with_singular_values({2, 1, 1}, m, n, dtype)}) {
        expect_derivatives(polar_factor, a);
        expect_derivatives(sinh_of_singular_values, a);
        expect_derivatives([](const AnyTensor& x) { return linalg::matrix_norm(x, linalg::nuclear); }, a);
      }
      expect_derivatives(sinh_of_singular_values, exact * 0);
      expect_derivatives(sinh_of_singular_values, with_singular_values({2}, m, n, dtype));
    }
  }
}

TEST(EqualValues, ReconstructionHasTheIdentityAsItsDerivative) {
  const auto rebuilt = [](const AnyTensor& a) {
    const auto [u, s, vh] = linalg::svd(a);
    return matmul(u * s.unsqueeze(-2), vh);
  };
  for (const DType dtype : matrix_dtypes) {
    const AnyTensor batch = stack({identity_matrix(3, dtype), with_singular_values({3, 2, 1}, 3, 3, dtype),
                                   with_singular_values({1, 1}, 3, 3, dtype), identity_matrix(3, dtype) * 0});
    expect_residual(weighted_gradient(rebuilt, batch), random_matrices(batch.shape(), dtype, 7), 64);
  }
}

TEST(EqualValues, FunctionsOfGeneralMatrices) {
  const auto exponential = [](const AnyTensor& a) {
    const auto [l, v] = linalg::eig(a);
    return real(matmul(v * exp(l).unsqueeze(-2), linalg::inv(v)));
  };
  for (const AnyTensor& a : {identity_matrix(3), f64_matrices({1, 0, 2, 0, 1, 3, 0, 0, 2}, {3, 3}),
                             f64_matrices({0, -1, 0, 1, 0, 0, 0, 0, 1}, {3, 3})}) {
    const AnyTensor expected = weighted_gradient([](const AnyTensor& x) { return linalg::matrix_exp(x); }, a);
    expect_residual(weighted_gradient(exponential, a), expected, 64, largest_entry(expected));
  }
}

TEST(EqualValues, AVectorIsNotAffectedByTiesAmongTheOthers) {
  const auto leading = [](const AnyTensor& a) {
    return square(linalg::eigh(hermitian_part(a)).vectors.narrow(-1, 2, 1));
  };
  expect_derivatives(leading, diag(f64_matrices({1, 1, 3}, {3})));
}

TEST(EqualValues, NoGradientIsMadeUpWhereThereIsNone) {
  const auto vectors = [](const AnyTensor& a) { return linalg::eigh(a).vectors; };
  EXPECT_FALSE(all(is_finite(weighted_gradient(vectors, identity_matrix(3)))));
  // These values are close, but differ, and the vectors do turn that fast.
  const AnyTensor gradient = weighted_gradient(vectors, diag(f64_matrices({1, 1 + 0x1p-40}, {2})));
  const AnyTensor far = weighted_gradient(vectors, diag(f64_matrices({1, 2}, {2})));
  expect_residual(gradient * 0x1p-40, far, 4);
}

TEST(EqualValues, ChainsOfDecompositions) {
  const auto chain = [](const AnyTensor& a) {
    AnyTensor x = a;
    for (int i = 0; i < 12; ++i) x = (x + root_by_eigh(x)) / 2;
    return x;
  };
  expect_derivatives(chain, identity_matrix(2));
}

TEST(EqualValues, CheckpointsChangeNothing) {
  const AnyTensor a = identity_matrix(3);
  const AnyTensor expected = weighted_gradient(exponential_by_series, a);
  const auto around = [](const AnyTensor& x) { return checkpoint(exponential_by_eigh, x); };
  const auto after = [](const AnyTensor& x) {
    return function_of_eigenvalues(
        x, [](const AnyTensor& l) { return checkpoint([](const AnyTensor& y) { return exp(y); }, l); });
  };
  expect_residual(weighted_gradient(around, a), expected, 16);
  expect_residual(weighted_gradient(after, a), expected, 16);
  // What leaves this checkpoint still depends on the choice of vectors.
  const auto half = [](const AnyTensor& x) {
    const auto [l, v] = linalg::eigh(hermitian_part(x));
    return v * exp(l / 2);
  };
  const auto across = [&](const AnyTensor& x) {
    const AnyTensor factor = checkpoint(half, x);
    return matmul(factor, factor.transpose());
  };
  expect_residual(weighted_gradient(across, a), expected, 16);
}

TEST(EqualValues, ThePassStillConsumesItsGraph) {
  const AnyTensor a = identity_matrix(2).require_grad();
  const AnyTensor weight = identity_matrix(2).require_grad();
  const AnyTensor loss = sum(square(exponential_by_eigh(a) * weight));
  const Gradients kept = backward(loss, {.keep_graph = true});
  const Gradients gradients = backward(loss);
  expect_identical(gradients[a], kept[a]);
  EXPECT_FALSE(gradients[weight].requires_grad());
  EXPECT_ERROR(GradientError, "consumed", backward(loss));
}

}  // namespace
}  // namespace kiln::test
