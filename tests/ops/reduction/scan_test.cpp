// Running reductions.
#include "kiln/scan.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Scan, RunsAlongAnyAxisOfAnyLayout) {
  const auto x = counting({2, 3}) + 1;
  expect_tensor(cumsum(x, 1), {2, 3}, {1, 3, 6, 4, 9, 15});
  expect_tensor(cumsum(x.transpose(), -1), {3, 2}, {1, 5, 2, 7, 3, 9});
  expect_values(cumprod(x.flip(0), 0), {4, 5, 6, 4, 10, 18});
  expect_tensor(cumsum(zeros({2, 0}), 1), {2, 0}, {});
  for (const std::int64_t n : lengths) {
    const auto steps = counting({n, 1}) + 1;
    expect_identical(cumsum(ones({1}).expand({n, 3}), 0), steps.expand({n, 3}));
    expect_identical(cumsum(ones({3, n}), 1), steps.transpose().expand({3, n}));
    expect_identical(cumsum(ones({3, n}), 0), (counting({3, 1}) + 1).expand({3, n}));
  }
}

TEST(Scan, BadAxesThrow) {
  const auto x = counting({2, 3});
  EXPECT_ERROR(IndexError, "cumsum", cumsum(x, 2));
  EXPECT_ERROR(IndexError, "cumprod", cumprod(x, -3));
  EXPECT_ERROR(IndexError, "cummax", cummax(x, 2));
  EXPECT_ERROR(IndexError, "cummin", cummin(counting({}), 0));
}

TEST(Scan, IntegersWidenAndWrap) {
  for (const DType dtype : int_dtypes) {
    const DType wide = dtype == DType::u64 ? dtype : DType::i64;
    const auto x = ints({100, 100, 100}, {3}, dtype);
    expect_identical(cumsum(x, 0), ints({100, 200, 300}, {3}, wide));
    expect_identical(cumprod(x, 0), ints({1e2, 1e4, 1e6}, {3}, wide));
    expect_identical(cummin(x, 0).values, x);
  }
  expect_identical(cumsum(ones<Bool>({3}), 0), ints({1, 2, 3}));
  EXPECT_TRUE(cumsum(Tensor<1, Int>{INT64_MAX, 1}, 0)(1) == INT64_MIN);
  expect_values(cummax(Tensor<1, Int>({1, UINT64_MAX, 2}, {.dtype = DType::u64}), 0).indices, {0, 1, 1});
}

TEST(Scan, ALongSumDoesNotStall) {
  const auto x = ones({1});
  expect_values(cumsum(x.expand({17'000'000}), 0).slice(-1), {17'000'000});
  const auto huge_then_ones = where(arange(1001).unsqueeze(1).expand({1001, 2}) == 0, 0x1p24, 1.0);
  expect_all(cumsum(huge_then_ones, 0).slice(-1), 0x1p24 + 1000);
  for (const DType dtype : {DType::f16, DType::bf16}) {
    expect_identical(cumsum(ones({8192}, {.dtype = dtype}), 0).slice(-1), floats({8192}, {}, dtype));
  }
}

TEST(Scan, ExtremesChooseTheLatestTieOrNan) {
  for (const std::int64_t n : lengths) {
    const auto x = floats(repeated({2, 8, 8, 1, not_a_number, 9, not_a_number}, n), {n, 7});
    expect_values(cummax(x, 1).indices, repeated({0, 1, 2, 2, 4, 4, 6}, n));
    expect_values(cummin(x.transpose(), 0).indices.transpose(), repeated({0, 0, 0, 3, 4, 4, 6}, n));
    expect_values(cummin(x, 1).values.slice(-1), {2, 2, 2, 1, not_a_number, not_a_number, not_a_number});
  }
}

Tensor<dynamic> slope_of_cumprod(const Tensor<dynamic>& x) {
  return backward(sum(cumprod(x, 0)), {.differentiable = true})[x];
}

TEST(Scan, TheGradientOfCumprodHoldsAtZerosToSecondOrder) {
  expect_values(slope_of_cumprod(floats({2, 0, 3, 0, 5}).require_grad()), {1, 8, 0, 0, 0});
  // a + ab + abc has the slopes 1 + b + bc, a + ac and ab.
  const auto x = floats({0, 0, 3}).require_grad();
  const auto slope = slope_of_cumprod(x);
  expect_values(slope, {1, 0, 0});
  expect_values(backward(sum(slope * floats({1, 10, 100})))[x], {40, 4, 0});
}

TEST(Scan, TheGradientOfCumprodSurvivesUnderflowAndOverflow) {
  const auto tiny = floats({0x1p-100, 0x1p-100}).require_grad();
  expect_values(backward(cumprod(tiny, 0).slice(1))[tiny], {0x1p-100, 0x1p-100});
  const auto zero_then_twos = where(arange(2000) == 0, 0.0, 2.0).require_grad();
  expect_all(backward(sum(cumprod(zero_then_twos, 0)))[zero_then_twos].slice(Range{1}), 0);
}

TEST(Scan, DoesNotDependOnTheThreadCount) {
  const auto x = floats(uniform(301 * 333, 1), {301, 333});
  for (const int axis : {0, 1}) {
    const auto on = [&](int threads) {
      const ThreadCount scope(threads);
      return cumsum(x, axis);
    };
    expect_identical(on(5), on(1));
  }
}

}  // namespace
}  // namespace kiln::test
