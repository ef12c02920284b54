// Statistics at the ends of the range of floats, and their spellings and errors.
#include "kiln/statistics.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Statistics, TakeAxesAsReductionsDoAndThenOptions) {
  const Tensor<2> x = {{1, 3}, {5, 11}};
  const VarianceOptions sample = {.correction = 1};
  static_assert(std::is_same_v<decltype(var(x, sample)), Tensor<0>>);
  static_assert(std::is_same_v<decltype(var(x, {1})), Tensor<1>>);
  static_assert(std::is_same_v<decltype(norm(x, Axes{1})), Tensor<dynamic>>);
  expect_tensor(var(x), {}, {14});
  expect_tensor(var(x, {.correction = 2}), {}, {28});
  expect_tensor(var(x, keepdim, {.correction = 2}), {1, 1}, {28});
  expect_tensor(var(x, {0}), {2}, {4, 16});
  expect_tensor(var(x, 1, sample), {2}, {2, 18});
  expect_tensor(stddev(x, {1}, keepdim), {2, 1}, {1, 3});
  expect_tensor(norm(x, {0, 1}, {.p = 1}), {}, {20});
  expect_tensor(norm(x, Axes{}), {2, 2}, {1, 3, 5, 11});
  expect_tensor(cov(x.narrow(0, 0, 1)), {1, 1}, {2});
}

TEST(Statistics, VarianceIsAccurateWithALargeMean) {
  for (const std::int64_t n : lengths) {
    for (const auto& [dtype, mean] : {std::pair(DType::f32, 0x1p23), std::pair(DType::f64, 0x1p52)}) {
      const auto x = floats(repeated({mean, mean + 1, mean + 1}, n), {-1}, dtype);
      const double epsilon = dtype == DType::f32 ? f32_epsilon : f64_epsilon;
      // `var` sums in f64, in a tree. `cov` is a matrix product, which adds up to 4,096 terms in one chain.
      expect_near(var(x), {2.0 / 9}, (dtype == DType::f32 ? 1 : 16) * epsilon);
      expect_near(cov(x, {.correction = 0}), {2.0 / 9},
                  (2 + std::min(static_cast<double>(x.size()), 4096.0) / 2) * epsilon);
    }
  }
}

TEST(Statistics, EqualValuesHaveNoSpreadAndNoGradient) {
  for (const std::int64_t n : lengths) {
    for (const DType dtype : float_dtypes) {
      const auto x = floats(repeated({0.1}, n), {n}, dtype).require_grad();
      expect_all(stddev(x), 0);
      expect_all(backward(stddev(x))[x], 0);
    }
  }
}

TEST(Statistics, TooFewValues) {
  expect_values(var(zeros({0})), {not_a_number});
  expect_values(var(ones({1}), {.correction = 1}), {not_a_number});
  expect_values(stddev(floats({1, 2}), {.correction = 3}), {inf});
  expect_values(logsumexp(zeros({2, 0}), 1), {-inf, -inf});
  for (const double p : {0.0, 0.5, 2.0, inf}) expect_values(norm(zeros({0}), {.p = p}), {0});
}

TEST(Statistics, NoPowerLeavesTheRange) {
  for (const auto& [dtype, unit] : {std::pair(DType::f32, 0x1p120), std::pair(DType::f64, 0x1p1010)}) {
    for (const double scale : {unit, 1 / unit}) {
      const auto x = floats({3 * scale, -4 * scale}, {2}, dtype).require_grad();
      expect_values(norm(x), {5 * scale});
      expect_near(backward(norm(x))[x], {0.6, -0.8}, f32_epsilon);
      expect_near(norm(x, {.p = 3}) / scale, {std::cbrt(91)}, 1e-7);
      expect_near(norm(x, {.p = -2}) / scale, {2.4}, 1e-7);
      expect_values(stddev(x), {3.5 * scale});
    }
  }
}

TEST(Statistics, NoSumOfSquaresLeavesTheRange) {
  for (const double size : {0x1p1023, 0x1p600, 0x1p-600, 0x1p-1070}) {
    const auto x = floats({size, -size}, {2}, DType::f64).require_grad();
    expect_values(stddev(x), {size});
    expect_values(backward(stddev(x))[x], {0.5, -0.5});
    expect_values(backward(var(x))[x], {size, -size});
  }
  for (const auto& [dtype, size] : {std::pair(DType::f32, 0x1p63), std::pair(DType::f64, 0x1p511)}) {
    const auto x = floats(repeated({size, 1 / size, -size, -1 / size}, 8), {16, 2}, dtype).transpose();
    expect_values(var(x, 1), {size * size, 1 / size / size});
    expect_values(cov(x, {.correction = 0}), {size * size, 1, 1, 1 / size / size});
  }
}

TEST(Statistics, LogsumexpKeepsSmallTerms) {
  expect_near(logsumexp(floats({0, -18, -18})), {std::log1p(2 * std::exp(-18))}, 4e-7);
  expect_near(logsumexp(floats({-50, 0}, {2}, DType::f64)), {std::exp(-50)}, 1e-15);
}

TEST(Statistics, TheGradientOfANormAtZeroIsZero) {
  for (const std::int64_t n : lengths) {
    const auto x = zeros({n}).require_grad();
    for (const double p : {2.0, 0.0, 0.5, 1.0, 1.5, 3.0, -1.0, inf, -inf}) {
      const auto length = norm(x, {.p = p});
      expect_values(length, {0});
      const auto slope = backward(length, {.differentiable = true})[x];
      expect_all(slope, 0);
      if (p != 0) expect_all(backward(sum(slope))[x], 0);
    }
  }
}

TEST(Statistics, LogsumexpAtTheExtremes) {
  const auto x = floats({-inf, -inf, -30000, -30000, 0x1p100, 0x1p100, -inf, 1}, {4, 2}).require_grad();
  expect_near(logsumexp(x, 1), {-inf, -30000 + std::numbers::ln2, 0x1p100, 1}, 1e-7);
  expect_values(backward(sum(logsumexp(x, 1)))[x], {0, 0, 0.5, 0.5, 0.5, 0.5, 0, 1});
  expect_values(logsumexp(floats({inf, inf, inf, -inf, inf, not_a_number}, {3, 2}), 1), {inf, inf, not_a_number});
}

TEST(Statistics, VarianceSavesOnlyItsInput) {
  const auto x = counting({lengths.back()}).require_grad();
  const Meter meter;
  const auto spread = stddev(x);
  EXPECT_LT(meter.live_bytes(), x.byte_size() / 8);
}

TEST(Statistics, Errors) {
  const auto x = counting({2, 3});
  EXPECT_ERROR(IndexError, "stddev: axis 2 is out of range for [2, 3]", stddev(x, 2));
  EXPECT_ERROR(ValueError, "logsumexp: axes [0, -2]", logsumexp(x, {0, -2}));
  EXPECT_ERROR(ValueError, "var: the correction nan", var(x, {.correction = not_a_number}));
  EXPECT_ERROR(ValueError, "norm: p is NaN", norm(x, {.p = not_a_number}));
  EXPECT_ERROR(ShapeError, "norm: axes [0] of [0] have no elements", norm(zeros({0}), {.p = -1}));
  EXPECT_ERROR(ShapeError, "cov: [1, 2, 3] is neither", cov(x.unsqueeze(0)));
  EXPECT_ERROR(ShapeError, "cov: fweights [2] for [2, 3]", cov(x, {.fweights = {1, 2}}));
  EXPECT_ERROR(ValueError, "cov: aweights has the negative weight -1", cov(x, {.aweights = {1, -1, 1}}));
  EXPECT_ERROR(ValueError, "cov: the 3 weights add up to zero", cov(x, {.fweights = {0, 0, 0}}));
}

}  // namespace
}  // namespace kiln::test
