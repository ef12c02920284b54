// The reductions that skip NaN. The values are NumPy's.
#include "kiln/nan_reductions.h"

#include <gtest/gtest.h>

#include <cmath>
#include <type_traits>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/check_gradients.h"
#include "kiln/comparison.h"
#include "kiln/complex.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/quantile.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

Tensor<2> table_with_gaps(DType dtype) {
  constexpr double gap = not_a_number;
  return floats({1, gap, 4, 10, gap, gap, gap, gap, -2, 6, gap, gap}, {3, 4}, dtype).as<2>();
}

TEST(NanReductions, SkipNanInEveryDtype) {
  for (const DType dtype : float_dtypes) {
    const Tensor<2> x = table_with_gaps(dtype);
    const auto column = [&](const Values& values) { return floats(values, {3}, dtype); };
    expect_identical(nansum(x, 1), column({15, 0, 4}));
    expect_identical(nanprod(x, 1), column({40, 1, -12}));
    expect_identical(nanmean(x, 1), column({5, not_a_number, 2}));
    expect_identical(nanmax(x, -1), column({10, not_a_number, 6}));
    expect_identical(nanmin(x, 1), column({1, not_a_number, -2}));
    expect_identical(nanmedian(x, 1), column({4, not_a_number, 2}));
    expect_identical(nanvar(x, 1), column({14, not_a_number, 16}));
    expect_identical(nanvar(x, 1, {.correction = 2}), column({42, not_a_number, not_a_number}));
    expect_identical(nanstd(x, 1), column({std::sqrt(14.0), not_a_number, 4}));
    expect_values(nanargmax(x, 0), {0, 2, 0, 0});
    expect_tensor(nanargmin(x), {}, {8});
  }
}

TEST(NanReductions, TakeAxesAsReductionsDo) {
  const Tensor<2> x = table_with_gaps(DType::f64);
  static_assert(std::is_same_v<decltype(nanmean(x, {0, 1})), Tensor<0>>);
  static_assert(std::is_same_v<decltype(nanstd(x, {0}, keepdim, {.correction = 1})), Tensor<2>>);
  static_assert(std::is_same_v<decltype(nansum(AnyTensor(x), 0)), AnyTensor>);
  expect_tensor(nanmean(x, keepdim), {1, 1}, {3.8});
  expect_near(nanvar(x, {0, 1}), {16.96}, 4 * f64_epsilon);
  expect_tensor(nanargmin(x, 0, keepdim), {1, 4}, {2, 2, 0, 0});
  expect_identical(nanmax(x, Axes{}), x);
  expect_type(nansum(ints({100, 100}, {2}, DType::i8)), DType::i64, {});
  expect_values(nanargmax(ints({1, 7, 7})), {1});
}

TEST(NanReductions, TakeEmptyTensors) {
  const auto x = floats({}, {2, 0}, DType::f64);
  expect_values(nansum(x, 1), {0, 0});
  for (const auto& result : {nanmean(x, 1), nanvar(x, 1), nanstd(x, 1), nanmedian(x, 1)})
    expect_tensor(result, {2}, {not_a_number, not_a_number});
  for (const auto& result : {nanmean(x, 0), nanmax(x, 0), nanstd(x, 0), nanmedian(x, 0)})
    expect_type(result, DType::f64, {0});
  expect_type(nanargmax(x, 0), DType::i64, {0});
  EXPECT_ERROR(ShapeError, "nanmax: axes [1] of [2, 0] have no elements", nanmax(x, 1));
}

TEST(NanReductions, HoldAtTheEndsOfTheRange) {
  constexpr double gap = not_a_number;
  const auto wide = [](const Values& values) { return floats(values, {-1}, DType::f64); };
  expect_values(nanmean(wide({1.5e308, gap, 1.5e308})), {1.5e308});
  expect_values(nanmean(floats({3e38F, gap, 3e38F})), {3e38F});
  expect_values(nanmean(wide({inf, gap, 1})), {inf});
  expect_values(nanvar(wide({0.1, gap, 0.1, 0.1})), {0});
  expect_near(nanvar(wide({1e15, gap, 1e15 + 1, 1e15 + 1})), {2.0 / 9}, 4 * f64_epsilon);
  expect_near(nanstd(wide({-1.5e308, gap, 1.5e308})), {1.5e308}, 4 * f64_epsilon);
  expect_near(nanstd(wide({-1e-300, gap, 1e-300})), {1e-300}, 4 * f64_epsilon);
  expect_values(nanargmax(wide({gap, -inf})), {1});
  const auto lowest = wide({gap, -inf}).require_grad();
  expect_values(backward(nanmax(lowest))[lowest], {0, 1});
}

TEST(NanReductions, GiveNanNoGradientAndSpoilNoOther) {
  using Reduce = Tensor<1> (*)(const Tensor<2>&);
  for (const Reduce reduce : std::initializer_list<Reduce>{
           [](const Tensor<2>& x) { return nansum(x, 1); }, [](const Tensor<2>& x) { return nanprod(x, 1); },
           [](const Tensor<2>& x) { return nanmean(x, 1); }, [](const Tensor<2>& x) { return nanmin(x, 1); },
           [](const Tensor<2>& x) { return nanvar(x, 1, {.correction = 1}); },
           [](const Tensor<2>& x) { return nanstd(x, 1); }, [](const Tensor<2>& x) { return nanmedian(x, 1); },
           [](const Tensor<2>& x) { return nanquantile(x, 0.3, 1); }}) {
    const Tensor<2> x = table_with_gaps(DType::f64).require_grad();
    const Tensor<2> gradient = backward(sum(square(reduce(x))))[x];
    expect_all(is_finite(gradient) & ((gradient == 0) | !is_nan(x)), 1);
    const auto defined_results = [&](const Tensor<2>& values) {
      const Tensor<1> result = reduce(where(is_nan(x), not_a_number, values));
      return where(is_nan(result), 0, result);
    };
    check_gradients(defined_results, where(is_nan(x), 0, x), {.order = 2});
  }
}

TEST(NanReductions, SkipAComplexNumberWithEitherPartNan) {
  const auto z = make_complex(floats({1, not_a_number, 5, 3}), floats({2, 7, not_a_number, 4}));
  expect_values(as_real(nansum(z)), {4, 6});
  expect_values(as_real(nanmean(z)), {2, 3});
  expect_values(as_real(nanprod(z)), {-5, 10});
  EXPECT_ERROR(TypeError, "nanmax: it needs real numbers", nanmax(AnyTensor(z)));
}

TEST(NanReductions, RefuseBadArguments) {
  const Tensor<2> x = table_with_gaps(DType::f32);
  EXPECT_ERROR(ValueError, "nanargmax: a slice along axes [1] of [3, 4] is all NaN", nanargmax(x, 1));
  EXPECT_ERROR(IndexError, "nansum", nansum(x, 2));
  EXPECT_ERROR(ValueError, "nanstd: the correction inf", nanstd(x, {.correction = inf}));
  EXPECT_ERROR(TypeError, "nanmean", nanmean(AnyTensor(ints({1}))));
}

}  // namespace
}  // namespace kiln::test
