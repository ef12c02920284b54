// Square systems, inverses and least squares.
#include "linalg/samples.h"

namespace kiln::test {
namespace {

AnyTensor dominant(const Shape& shape, DType dtype = DType::f64) {
  return random_matrices(shape, dtype) + (shape.back() + 1) * identity_matrix(shape.back(), dtype);
}

TEST(Solvers, KnownValues) {
  const Tensor<2> a = {{0, 2}, {4, 0}};
  const Tensor<1> x = linalg::solve(a, Tensor<1>{6, 8});
  expect_tensor(x, {2}, {2, 3});
  expect_tensor(linalg::inv(a), {2, 2}, {0, 0.25, 0.5, 0});
  const Tensor<2> both = {{2, 1}, {4, 8}};
  expect_values(linalg::solve_triangular(both, Tensor<1>{2, 12}, linalg::Triangle::lower), {1, 1});
  expect_values(linalg::solve_triangular(both, Tensor<1>{3, 8}, linalg::Triangle::upper), {1, 1});
  expect_values(linalg::solve_triangular(both, Tensor<1>{1, 5}, linalg::Triangle::lower, {.unit_diagonal = true}),
                {1, 1});
}

TEST(Solvers, ResultsHaveStaticTypes) {
  const Tensor<3> a = dominant({2, 3, 3}).as<3>();
  static_assert(std::same_as<decltype(linalg::solve(a, Tensor<1>())), Tensor<2>>);
  static_assert(std::same_as<decltype(linalg::solve(a, Tensor<4, Complex>())), Tensor<4, Complex>>);
  static_assert(std::same_as<decltype(linalg::solve(a, Tensor<dynamic>())), Tensor<dynamic>>);
  static_assert(std::same_as<decltype(linalg::solve(a, AnyTensor())), AnyTensor>);
  static_assert(std::same_as<decltype(linalg::svd(Tensor<3, Complex>()).s), Tensor<2>>);
  static_assert(std::same_as<decltype(linalg::eig(a).vectors), Tensor<3, Complex>>);
  static_assert(std::same_as<decltype(linalg::matrix_rank(a)), Tensor<1, Int>>);
  static_assert(std::same_as<decltype(linalg::det(Tensor<2>())), Tensor<0>>);
  const auto [solution, residuals, rank, values] = linalg::lstsq(a, ones({3}));
  static_assert(std::same_as<decltype(residuals), const Tensor<1>>);
  expect_type(solution, DType::f64, {2, 3});
  expect_type(residuals, DType::f64, {2});
  expect_type(rank, DType::i64, {2});
  expect_type(values, DType::f64, {2, 3});
}

TEST(Solvers, ResidualsAreSmall) {
  for (const DType dtype : matrix_dtypes) {
    for (const std::int64_t n : {0, 1, 3, 8, 40}) {
      const AnyTensor a = dominant({3, n, n}, dtype).transpose();
      const AnyTensor b = random_matrices({3, n, 4}, dtype, 2).slice(Range{}, Range{}, Range{.step = -2});
      const double bound = 4.0 * static_cast<double>(n);
      expect_residual(matmul(a, linalg::solve(a, b)), b, bound);
      expect_residual(matmul(a, linalg::inv(a)), identity_matrix(n, dtype), bound);
      expect_residual(matmul(a, linalg::lu_solve(linalg::lu_factor(a), b)), b, bound);
      expect_residual(matmul(tril(a), linalg::solve_triangular(a, b, linalg::Triangle::lower)), b, bound);
      expect_residual(matmul(triu(a), linalg::solve_triangular(a, b, linalg::Triangle::upper)), b, bound);
      const AnyTensor positive = hermitian_part(a);
      expect_residual(matmul(positive, linalg::cholesky_solve(linalg::cholesky(positive), b)), b, bound);
    }
  }
}

TEST(Solvers, IllConditionedSystemsHaveSmallResiduals) {
  const AnyTensor a = with_singular_values({1, 1e-3, 1e-6, 1e-9, 1e-12}, 5, 5);
  const AnyTensor b = matmul(a, random_matrices({5}));
  expect_residual(matmul(a, linalg::solve(a, b)), b, 8);
  expect_residual(matmul(a, linalg::lstsq(a, b).solution), b, 16);
}

TEST(Solvers, BatchesBroadcast) {
  const std::vector<std::array<Shape, 3>> cases = {
      {{{3, 3}, {5, 3, 2}, {5, 3, 2}}},
      {{{4, 3, 3}, {3, 2}, {4, 3, 2}}},
      {{{3, 3, 3}, {3, 3}, {3, 3, 3}}},
      {{{2, 1, 3, 3}, {5, 3, 2}, {2, 5, 3, 2}}},
      {{{1, 2, 3, 3}, {4, 1, 3, 1}, {4, 2, 3, 1}}},
      {{{3, 3}, {0, 3, 2}, {0, 3, 2}}},
      {{{0, 3, 3}, {3, 2}, {0, 3, 2}}},
      {{{2, 1, 2, 1, 1, 1, 3, 3}, {1, 2, 2, 1, 1, 2, 3, 2}, {2, 2, 2, 1, 1, 2, 3, 2}}}};
  for (const auto& [of_a, of_b, of_x] : cases) {
    const AnyTensor a = dominant(of_a);
    const AnyTensor b = random_matrices(of_b);
    for (const AnyTensor& x :
         {linalg::solve(a, b), linalg::lu_solve(linalg::lu_factor(a), b), linalg::lstsq(a, b).solution}) {
      expect_type(x, DType::f64, of_x);
      EXPECT_TRUE(x.is_contiguous());
      expect_residual(matmul(a, x), b, 32);
    }
  }
}

TEST(Solvers, DtypesPromote) {
  const AnyTensor a = dominant({3, 3}, DType::f32);
  expect_type(linalg::solve(a, random_matrices({3})), DType::f64, {3});
  const AnyTensor b = random_matrices({3}, DType::c64);
  expect_residual(matmul(a, linalg::solve(a, b)), b, 12);
  for (const DType half : {DType::f16, DType::bf16}) {
    const AnyTensor narrow = a.to(half);
    expect_identical(linalg::inv(narrow), linalg::inv(narrow.to(DType::f32)).to(half));
    expect_type(linalg::svd(narrow).s, half, {3});
    expect_type(linalg::eigvals(narrow), DType::c64, {3});
    expect_type(weighted_gradient([](const AnyTensor& x) { return linalg::svdvals(x); }, narrow), half, {3, 3});
  }
  const AnyTensor quantized = quantize(a, Scheme::int8_symmetric());
  expect_identical(linalg::inv(quantized), linalg::inv(quantized.to(DType::f32)));
}

TEST(Solvers, SingularMatricesAreNamed) {
  for (const DType dtype : matrix_dtypes) {
    // Its last pivot is a rounding error, and not 0.
    const AnyTensor singular = f64_matrices(sequence(9, 1), {3, 3}).to(dtype);
    const AnyTensor b = random_matrices({3}, dtype);
    EXPECT_ERROR(ValueError, "solve: [3, 3]: the matrix is singular", linalg::solve(singular, b));
    const AnyTensor batch = dominant({2, 3, 3, 3}, dtype);
    batch.slice(1, 2).assign(singular);
    EXPECT_ERROR(ValueError, "inv: [2, 3, 3, 3]: the matrix at [1, 2] is singular", linalg::inv(batch));
    EXPECT_ERROR(ValueError, "at [1, 2] is singular", linalg::solve(batch, random_matrices({4, 1, 1, 3, 1}, dtype)));
    EXPECT_ERROR(ValueError, "at [1, 2] is singular", linalg::lu_factor(batch));
    EXPECT_ERROR(ValueError, "matrix_power: [3, 3]: the matrix is singular", linalg::matrix_power(singular, -2));
    batch.slice(0, 1, 1, 1).fill(0);
    EXPECT_ERROR(ValueError, "at [0, 1] is singular", linalg::solve_triangular(batch, b, linalg::Triangle::upper));
    EXPECT_ERROR(ValueError, "at [0, 1] is singular", linalg::cholesky_solve(batch, b));
  }
}

TEST(Solvers, SingularMatricesAreFoundWhateverTheirRounding) {
  for (const DType dtype : matrix_dtypes) {
    for (const std::int64_t n : {3, 8, 64}) {
      for (std::uint64_t seed = 0; seed < (n < 64 ? 40 : 4); ++seed) {
        const AnyTensor left = f64_matrices(whole_numbers(n * (n - 1), seed, -9, 9), {n, n - 1});
        const AnyTensor right = f64_matrices(whole_numbers(n * (n - 1), seed + 50, -9, 9), {n - 1, n});
        EXPECT_ERROR(ValueError, "is singular", linalg::inv(matmul(left, right).to(dtype)));
        const AnyTensor repeated_column = random_matrices({n, n}, dtype, seed);
        repeated_column.slice(Range{}, n - 1).assign(repeated_column.slice(Range{}, 0));
        EXPECT_ERROR(ValueError, "is singular", linalg::inv(repeated_column));
      }
    }
  }
}

TEST(Solvers, GraphLaplaciansAreSingular) {
  // Their rounding errors do not cancel as those of random matrices do. `cond` of order 1 judges as the solvers do.
  const AnyTensor half = f64_matrices(whole_numbers(2000 * 16 * 16, 1, 0, 5), {2000, 16, 16});
  const AnyTensor weights = half + half.transpose();
  const AnyTensor laplacians = sum(weights, -1, keepdim) * identity_matrix(16) - weights;
  for (const DType dtype : {DType::f32, DType::f64})
    EXPECT_FALSE(any(is_finite(linalg::cond(laplacians.to(dtype), 1))));
}

TEST(Solvers, IllConditionedMatricesAreSolved) {
  for (const DType dtype : matrix_dtypes) {
    for (const std::int64_t n : {3, 16, 100}) {
      Values values(static_cast<std::size_t>(n), 1);
      values.back() = 10 * epsilon_for(identity_matrix(1, dtype));
      const AnyTensor a = with_singular_values(values, n, n, dtype);
      const AnyTensor b = matmul(a, random_matrices({n, 1}, dtype));
      expect_residual(matmul(a, linalg::solve(a, b)), b, 64);
    }
  }
}

TEST(Solvers, BadScalingIsNotSingular) {
  expect_values(linalg::inv(diag(Tensor<1>{0x1p-100, 0x1p100})), {0x1p100, 0, 0, 0x1p-100});
  const AnyTensor scales = f64_matrices({0x1p-200, 1, 0x1p200}, {3});
  const AnyTensor a = dominant({3, 3});
  expect_residual(linalg::inv(a * scales) * scales.unsqueeze(1), linalg::inv(a), 8);
  expect_residual(linalg::inv(a * scales.unsqueeze(1)) * scales, linalg::inv(a), 64);
}

TEST(Solvers, BadArgumentsAreRefused) {
  const AnyTensor a = dominant({2, 3, 3});
  EXPECT_ERROR(ShapeError, "inv: [3] has fewer than two axes", linalg::inv(random_matrices({3})));
  EXPECT_ERROR(ShapeError, "inv: [2, 3]: the matrix must be square", linalg::inv(random_matrices({2, 3})));
  EXPECT_ERROR(ShapeError, "must be [3] or [..., 3, columns]", linalg::solve(a, random_matrices({2, 3})));
  EXPECT_ERROR(ShapeError, "must be [3] or", linalg::lstsq(a, random_matrices({})));
  EXPECT_ERROR(ShapeError, "do not broadcast", linalg::solve(a, random_matrices({4, 3, 1})));
  EXPECT_ERROR(TypeError, "inv", linalg::inv(a.to(DType::i32)));
  EXPECT_ERROR(ValueError, "must be at least 0", linalg::pinv(a, {.relative = -1}));
  auto factors = linalg::lu_factor(a);
  factors.pivots.fill(3);
  EXPECT_ERROR(IndexError, "pivot 3 is out of range", linalg::lu_solve(factors, a));
  factors.pivots = factors.pivots.slice(0);
  EXPECT_ERROR(ShapeError, "each row must have one pivot", linalg::lu_solve(factors, a));
}

TEST(LeastSquares, GradientsOfHugeAndTinyMatrices) {
  for (const Shape& shape : {Shape{5, 3}, Shape{3, 5}}) {
    const AnyTensor a = with_singular_values({2, 1, 1.5}, shape[0], shape[1], DType::f32);
    const AnyTensor b = random_matrices({shape[0]}, DType::f32);
    const auto inverse = [&](double scale) {
      return weighted_gradient([&](const AnyTensor& x) { return linalg::pinv(x * scale) * scale; }, a);
    };
    const auto fit = [&](double scale) {
      return weighted_gradient([&](const AnyTensor& x) { return linalg::lstsq(x * scale, b * scale).solution; }, a);
    };
    for (const double scale : {0x1p-100, 0x1p100}) {
      expect_residual(inverse(scale), inverse(1), 16);
      expect_residual(fit(scale), fit(1), 16);
    }
  }
}

TEST(LeastSquares, PseudoinverseMeetsPenrosesConditions) {
  for (const DType dtype : matrix_dtypes) {
    for (const auto& [m, n] : {std::pair(5, 3), std::pair(3, 6), std::pair(4, 4), std::pair(40, 30)}) {
      for (const Values& values : {Values{2, 1, 0.5}, Values{2, 1}, Values{0}}) {
        const AnyTensor a = with_singular_values(values, m, n, dtype);
        const AnyTensor x = linalg::pinv(a);
        expect_residual(matmul(a, matmul(x, a)), a, 64);
        expect_residual(matmul(x, matmul(a, x)), x, 64);
        expect_residual(matmul(a, x), adjoint_of(matmul(a, x)), 64);
        expect_residual(matmul(x, a), adjoint_of(matmul(x, a)), 64);

        const AnyTensor b = random_matrices({m, 2}, dtype);
        const auto fit = linalg::lstsq(a, b);
        const auto rank = static_cast<double>(values[0] == 0 ? 0 : values.size());
        expect_residual(fit.solution, matmul(x, b), 64);
        expect_residual(fit.residuals, sum(square(abs(matmul(a, fit.solution) - b)), 0), 8, m);
        expect_tensor(fit.rank, {}, {rank});
        expect_tensor(linalg::matrix_rank(a), {}, {rank});
      }
    }
  }
}

TEST(LeastSquares, KnownValues) {
  const auto line = linalg::lstsq(Tensor<2>{{1, 0}, {1, 1}, {1, 2}}, Tensor<1>{0, 3, 0});
  expect_within(line.solution, {1, 0}, {1e-6, 1e-6});
  expect_near(line.residuals, {6}, 1e-6);
  expect_near(linalg::lstsq(Tensor<2>{{1, 1}}, Tensor<1>{4}).solution, {2, 2}, 1e-6);
  expect_tensor(linalg::lstsq(zeros({0, 2}), zeros({0})).solution, {2}, {0, 0});
  expect_tensor(linalg::lstsq(zeros({2, 0}), Tensor<1>{3, 4}).residuals, {}, {25});
  expect_type(linalg::pinv(zeros({4, 0, 2})), DType::f32, {4, 2, 0});
}

TEST(LeastSquares, TolerancesDecideTheRank) {
  const AnyTensor a = with_singular_values({10, 1, 0.01}, 4, 3);
  expect_values(linalg::matrix_rank(a, {.relative = 0.05}), {2});
  expect_values(linalg::matrix_rank(a, {.absolute = 2}), {1});
  expect_values(linalg::matrix_rank(diag(Tensor<1>{1, 1e-20}), {.absolute = 1e-30}), {2});
  expect_values(linalg::matrix_rank(zeros({2, 0, 3})), {0, 0});
  // Many rows neither hide a small singular value nor make one up.
  expect_values(linalg::matrix_rank(with_singular_values({1, 2e-3}, 50'000, 2, DType::f32)), {2});
  expect_values(linalg::matrix_rank(full({50'000, 3}, 0.1)), {1});
}

TEST(SolverGradients, MatchFiniteDifferences) {
  for (const DType dtype : {DType::f64, DType::c128}) {
    const AnyTensor a = dominant({2, 3, 3}, dtype).flip(1);
    const auto sides = [](const AnyTensor& x) { return square(x.narrow(-1, 0, 2)); };
    expect_derivatives([](const AnyTensor& x) { return linalg::inv(x); }, a);
    expect_derivatives([&](const AnyTensor& x) { return linalg::solve(x, sides(x)); }, a);
    expect_derivatives([&](const AnyTensor& x) { return linalg::solve(x.slice(0), sides(x)); }, a);
    expect_derivatives([&](const AnyTensor& x) { return linalg::solve(a, x.slice(0, 0)); }, a);
    expect_derivatives([&](const AnyTensor& x) { return linalg::lu_solve(linalg::lu_factor(x), sides(x)); }, a);
    const AnyTensor t = dominant({2, 3, 3}, dtype);
    expect_derivatives([&](const AnyTensor& x) { return linalg::cholesky_solve(x, sides(x)); }, t);
    for (const bool unit : {false, true}) {
      const auto triangle = unit ? linalg::Triangle::lower : linalg::Triangle::upper;
      expect_derivatives(
          [&](const AnyTensor& x) { return linalg::solve_triangular(x, sides(x), triangle, {.unit_diagonal = unit}); },
          t);
    }
  }
}

TEST(SolverGradients, OfLeastSquares) {
  for (const DType dtype : {DType::f64, DType::c128}) {
    for (const auto& [m, n] : {std::pair(4, 3), std::pair(3, 4)}) {
      const auto inverse = [](const AnyTensor& x) { return linalg::pinv(x); };
      const auto fit = [](const AnyTensor& x) {
        const auto result = linalg::lstsq(x, cos(x.narrow(-1, 0, 2)));
        return result.solution + result.residuals + sum(square(result.singular_values));
      };
      for (const MatrixFunction& function : {MatrixFunction(inverse), MatrixFunction(fit)}) {
        expect_derivatives(function, with_singular_values({1, 1, 1}, m, n, dtype));
        // Such a product keeps its rank of 2 when it is moved.
        const auto of_low_rank = [&](const AnyTensor& x) {
          return function(matmul(x.narrow(-1, 0, 2), x.narrow(-2, 0, 2)));
        };
        expect_derivatives(of_low_rank, with_singular_values({2, 1.5, 1}, m, n, dtype));
      }
      expect_derivatives([](const AnyTensor& x) { return linalg::pinv(x, {.relative = 0.5}); },
                         with_singular_values({1, 1, 0.3}, m, n, dtype));
    }
  }
}

}  // namespace
}  // namespace kiln::test
