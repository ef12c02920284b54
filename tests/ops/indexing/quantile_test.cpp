// Quantiles. The values are NumPy's, except beside an infinity, where NumPy gives NaN.
#include "kiln/quantile.h"

#include <gtest/gtest.h>

#include <tuple>
#include <type_traits>
#include <vector>

#include "kiln/autodiff.h"
#include "kiln/check_gradients.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/sorting.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Quantile, HasTheUsualMethods) {
  const auto x = floats({7, 1, 4, 10, 2}, {-1}, DType::f64);
  const std::vector<double> q = {0, 0.125, 0.375, 0.625, 0.9, 1};
  expect_near(quantile(x, q), {1, 1.5, 3, 5.5, 8.8, 10}, f64_epsilon);
  expect_values(quantile(x, q, {.method = QuantileMethod::lower}), {1, 1, 2, 4, 7, 10});
  expect_values(quantile(x, q, {.method = QuantileMethod::higher}), {1, 2, 4, 7, 10, 10});
  expect_values(quantile(x, q, {.method = QuantileMethod::nearest}), {1, 1, 4, 4, 10, 10});
  expect_values(quantile(x, q, {.method = QuantileMethod::midpoint}), {1, 1.5, 3, 5.5, 8.5, 10});
  for (const DType dtype : float_dtypes) expect_identical(quantile(x.to(dtype), 0.9), floats({8.8}, {}, dtype));
}

TEST(Quantile, AnF32LevelReachesTheElementThatItMeans) {
  const Tensor<1> q = {0.1, 0.3, 0.7, 0.9};
  for (const QuantileMethod method : {QuantileMethod::lower, QuantileMethod::higher, QuantileMethod::midpoint})
    expect_values(quantile(counting({11}), q, {.method = method}), {1, 3, 7, 9});
  expect_values(quantile(counting({6}), q, {.method = QuantileMethod::nearest}), {0, 2, 4, 4});
  expect_values(quantile(floats({0, 1, inf, inf, inf, inf}), Tensor<1>{0.2}), {1});
}

TEST(Quantile, PutsTheAxisOfSeveralFirst) {
  const Tensor<2> x = {{1, 5, 3}, {8, 0, 4}};
  static_assert(std::is_same_v<decltype(quantile(x, 0.5)), Tensor<0>>);
  static_assert(std::is_same_v<decltype(quantile(x, {0.5}, 0)), Tensor<2>>);
  static_assert(std::is_same_v<decltype(quantile(x, scalar(0.5), {0, 1}, keepdim)), Tensor<2>>);
  static_assert(std::is_same_v<decltype(quantile(x, floats({0.5}))), Tensor<dynamic>>);
  static_assert(std::is_same_v<decltype(nanquantile(x, AnyTensor())), AnyTensor>);
  expect_tensor(quantile(x, {0, 0.25, 1}, 1), {3, 2}, {1, 0, 2, 2, 5, 8});
  expect_tensor(quantile(x.transpose(), Tensor<1>{0.25, 1}, 0, keepdim), {2, 1, 2}, {2, 2, 5, 8});
  expect_tensor(quantile(x, 1, {0, 1}, {.method = QuantileMethod::lower}), {}, {8});
  expect_tensor(quantile(scalar(3.0), 0.5), {}, {3});
  expect_tensor(quantile(x, std::vector<double>(), 1), {0, 2}, {});
  expect_tensor(quantile(zeros({0, 2}), {0.5, 1}, 1), {2, 0}, {});
  expect_tensor(quantile(zeros({0, 1}), {0.5, 1}, 0), {2, 1}, {not_a_number, not_a_number});
}

TEST(Quantile, HoldsAtInfinitiesAndHugeValues) {
  const auto x = floats({-inf, 1, 3, inf, inf}).require_grad();
  expect_values(quantile(x, {0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.875, 1}), {-inf, -inf, 1, 2, 3, inf, inf, inf});
  expect_values(backward(sum(quantile(x, {0.25, 0.625})))[x], {0, 1, 0.5, 0.5, 0});
  expect_values(quantile(floats({-inf, inf}), 0.5), {not_a_number});
  expect_values(quantile(floats({-0x1p1023, 0x1p1023}, {-1}, DType::f64), {0.25, 0.5}), {-0x1p1022, 0});
}

TEST(Quantile, GivesOrSkipsNan) {
  const auto x = floats({1, not_a_number, 4, 10, 3, 2, 1, 0}, {2, 4});
  expect_values(quantile(x, {0, 1}, 1), {not_a_number, 0, not_a_number, 3});
  expect_values(nanquantile(x, {0.25, 1}, 1), {2.5, 0.75, 10, 3});
  const auto complete = floats(uniform(60, 1), {6, 10}, DType::f64);
  expect_identical(nanmedian(complete, 1), median(complete, 1));
}

TEST(Quantile, HasGradientsForTheValuesAndForQ) {
  check_gradients([](const auto& x, const auto& q) { return quantile(x, q, 1); },
                  std::tuple(floats(uniform(10, 2), {2, 5}), floats({0.1, 0.6})), {.order = 2});
}

TEST(Quantile, RefusesBadArguments) {
  const auto x = floats({1, 2});
  EXPECT_ERROR(ValueError, "quantile: q is 50, but must be from 0 to 1", quantile(x, 50));
  EXPECT_ERROR(ValueError, "nanquantile: q has nan", nanquantile(x, {0.5, not_a_number}));
  EXPECT_ERROR(ShapeError, "q must be a number or a vector", quantile(x, AnyTensor(zeros({1, 1}))));
  EXPECT_ERROR(ShapeError, "q must be a number or a vector", quantile(x, floats({0.5}, {1, 1})));
  EXPECT_ERROR(ShapeError, "at most 8 axes", quantile(counting({1, 1, 1, 1, 1, 1, 1, 2}), {0.5}, 0, keepdim));
  EXPECT_ERROR(TypeError, "quantile", quantile(AnyTensor(ints({1})), 0.5));
}

}  // namespace
}  // namespace kiln::test
