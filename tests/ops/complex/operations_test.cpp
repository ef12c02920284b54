// Products, statistics, random values, contracts and training with complex tensors.
#include <cmath>
#include <limits>

#include "kiln/nn.h"
#include "ops/complex/complex_values.h"

namespace kiln::test {
namespace {

TEST(ComplexOperations, MatmulAgreesWithSumsOfProducts) {
  const AnyTensor a = complex_noise({2, 1, 5, 7}, 1);
  const AnyTensor b = complex_noise({3, 4, 7}, 2).transpose();
  const auto by_sums = [](const AnyTensor& p, const AnyTensor& q) {
    return sum(p.unsqueeze(-1) * q.unsqueeze(-3), -2);
  };
  for (const AnyTensor& p : {a, real(a), a.to(DType::c64), a.slice(0).expand({3, 5, 7})}) {
    expect_complex_near(matmul(p, b), by_sums(p, b));
    expect_complex_near(matmul(b.transpose(), p.transpose()), by_sums(p, b).transpose());
    expect_complex_near(matmul(p, b.slice(0, Range{}, 1)), sum(p * b.slice(0, Range{}, 1), -1));
  }
  expect_complex_near(matmul(a.slice(0, 0, 0), a.slice(1, 0, 1)), dot(a.slice(0, 0, 0), a.slice(1, 0, 1)));
  expect_complex(matmul(zeros<Complex>({2, 0}), zeros<Complex>({0})), {0, 0});
  expect_type(matmul(zeros<Complex>({0, 3}), zeros<Complex>({3, 2})), DType::c64, {0, 2});
  const AnyTensor deep = a.reshape({1, 1, 1, 1, 2, 1, 5, 7});
  expect_complex_near(matmul(deep, a.slice(0, 0, 0)).flatten(), matmul(a, a.slice(0, 0, 0)).flatten());

  const auto product = [](const AnyTensor& p, const AnyTensor& q) { return matmul(p, q); };
  for (const AnyTensor& q : {complex_noise({2, 1}), complex_noise({2}), real(complex_noise({2, 2}))}) {
    check_gradients(product, std::tuple(complex_noise({2, 2}, 3), q), {.order = 2});
  }
}

TEST(ComplexOperations, ProductsAlongAnAxisHoldAtZeros) {
  const Tensor<2, Complex> z = {{Z(1, 1), Z(0, 2), 3}, {Z(2, -1), 0, Z(0, 1)}};
  expect_complex(cumprod(z, 1), {{1, 1}, {-2, 2}, {-6, 6}, {2, -1}, 0, 0});
  expect_complex(prod(z, 0), {{3, 1}, 0, {0, 3}});
  expect_type(prod(z, {0, 1}, keepdim), DType::c64, {1, 1});
  expect_complex(prod(zeros<Complex>({2, 0}), 1), {1, 1});
  expect_complex(prod(cat({zeros<Complex>({1}), full({3000}, Z(2, 2))})), {0});
  check_gradients([](const AnyTensor& a) { return cumprod(a, 1) + prod(a, 0); }, z, {.order = 2});
}

TEST(ComplexOperations, StatisticsAreReal) {
  const Tensor<1, Complex> z = to_tensor(Zs{{4, 6}, {-2, -2}});
  const Tensor<0> variance = var(z);
  expect_type(variance, DType::f64, {});
  expect_values(variance, {25});
  expect_near(stddev(z, {.correction = 1}), {std::sqrt(50.0)}, 2 * f64_epsilon);
  expect_values(stddev(full({3}, Z(0.1, 0.7), {.dtype = DType::c128})), {0});
  expect_near(norm(z * 1e300), {std::sqrt(60.0) * 1e300}, 2 * f64_epsilon);
  expect_near(norm(z - Z(1, 2), {.p = 1}), {10}, 2 * f64_epsilon);
  expect_type(norm(z.to(DType::c64), 0, keepdim), DType::f32, {1});
  const auto statistics = [](const AnyTensor& a) { return var(a) + stddev(a) + norm(a); };
  check_gradients(statistics, to_tensor(Zs{1, 0, -2}), {.order = 2});
}

TEST(ComplexOperations, RandomValuesHavePyTorchsMoments) {
  Generator generator(3);
  const Tensor<1, Complex> normal = randn<Complex>({20000}, {.generator = &generator});
  const Tensor<1, Complex> uniform = rand<Complex>({20000}, {.generator = &generator});
  // The standard error of each of these is below 0.008.
  expect_within(stack({var(real(normal)), var(imag(normal)), abs(mean(square(normal)))}), {0.5, 0.5, 0},
                Values(3, 0.04));
  expect_within(as_real(mean(uniform)), {0.5, 0.5}, Values(2, 0.01));
  EXPECT_ERROR(TypeError, "randn: f32 is of kind Float", randn<Complex>({2}, {.dtype = DType::f32}));
}

TEST(ComplexOperations, ClosenessAndContractsSeeBothParts) {
  const AnyTensor z = to_tensor(Zs{{1, 2}, {0, 1000}});
  const AnyTensor moved = z + Z(0, 0.005);
  expect_values(is_close(moved, z, {.absolute = 0, .relative = 1e-5}), {0, 1});
  EXPECT_TRUE(all_close(moved, z, {.absolute = 0.01}));
  assert_tensor(moved).is_finite().is_close(z, {.absolute = 0.01}).equals(moved);
  EXPECT_ERROR(ContractError, "1 of 2 elements differ",
               assert_tensor(moved).is_close(z, {.absolute = 0, .relative = 1e-5}));
  EXPECT_ERROR(ContractError, "2 of 2 elements differ", assert_tensor(conj(z)).equals(z));
  EXPECT_ERROR(ContractError, "2 of 2 elements are not",
               assert_tensor(z + Z(0, std::numeric_limits<double>::infinity())).is_finite());
}

TEST(ComplexOperations, CheckGradientsFindsAMissingConjugate) {
  const auto squared = [](const AnyTensor& z) { return z * z; };
  const CustomOperation right("right", squared, [](const AnyTensor& g, const AnyTensor& z) { return g * conj(z) * 2; });
  const CustomOperation wrong("wrong", squared, [](const AnyTensor& g, const AnyTensor& z) { return g * z * 2; });
  check_gradients(right, complex_noise({2}));
  EXPECT_ERROR(GradientError, "differ from finite differences", check_gradients(wrong, complex_noise({2})));
}

TEST(ComplexOperations, OptimizersSeePairsOfReals) {
  const AnyTensor z = complex_noise({3}).require_grad();
  const AnyTensor pairs = as_real(z).require_grad();
  Adam adam({z, pairs}, {.learning_rate = 0.1});
  WeightAverage average({z});
  for (int step = 0; step < 3; ++step) {
    Gradients gradients = backward(sum(square(real(z)) + square(imag(z))) + sum(square(pairs)));
    gradients += gradients;
    gradients *= 0.5;
    const double length = 2 * std::sqrt(2.0) * norm(pairs).item<double>();
    expect_near(clip_grad_norm(gradients, 1), {length}, 8 * f64_epsilon);
    adam.step(gradients);
    adam.set_state(adam.state());
    average.update({z});
  }
  expect_identical(as_real(z), pairs);
  EXPECT_FALSE(all_close(z, complex_noise({3})));
  EXPECT_FALSE(all_close(average.weights()[0].second, z));
  EXPECT_ERROR(TypeError, "is c128, but must be real", Muon({complex_noise({2, 2}).require_grad()}));
  EXPECT_ERROR(TypeError, "is c128, but must be real", MuonWithAdamW({z}));
}

struct SpectralFilter {
  Tensor<2, Complex> gains = full({2, 32}, Z(1, 2)).require_grad();
  KILN_MODULE(gains)
};

TEST(ComplexOperations, ModulesKeepComplexParameters) {
  SpectralFilter filter;
  EXPECT_EQ(nn::parameters(filter).size(), 1U);
  nn::to(filter, DType::f64);
  EXPECT_EQ(filter.gains.dtype(), DType::c128);
  nn::to(filter, DType::bf16);
  EXPECT_EQ(filter.gains.dtype(), DType::c64);
  EXPECT_TRUE(filter.gains.requires_grad());
  nn::transform(filter, [](const auto&, const AnyTensor& z) { return conj(z); });
  SpectralFilter other;
  nn::load_state_dict(other, nn::state_dict(filter));
  expect_complex(other.gains, Zs(64, {1, -2}));
  EXPECT_ERROR(TypeError, "must stay Complex",
               nn::transform(filter, [](const auto&, const AnyTensor& z) { return abs(z); }));
}

}  // namespace
}  // namespace kiln::test
