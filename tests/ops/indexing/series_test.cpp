// Differences and interpolation. The values are NumPy's.
#include "kiln/series.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <tuple>
#include <type_traits>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/check_gradients.h"
#include "kiln/comparison.h"
#include "kiln/complex.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Diff, TakesAnyOrderAlongAnyAxis) {
  const Tensor<2> x = {{1, 4, 9, 16}, {0, 1, 0, 1}};
  expect_tensor(diff(x), {2, 3}, {3, 5, 7, 1, -1, 1});
  expect_tensor(diff(x, 2), {2, 2}, {2, 2, -2, 2});
  expect_tensor(diff(x, 1, 0), {1, 4}, {-1, -3, -9, -15});
  expect_tensor(diff(x, INT64_MAX), {2, 0}, {});
  diff(x, 0).fill(0);
  EXPECT_EQ(x(0, 0), 1);
  expect_all(diff(counting({deferred_length}), 60), 0);
  EXPECT_ERROR(ValueError, "diff: the order is -1", diff(x, -1));
  EXPECT_ERROR(IndexError, "diff", diff(x, 1, 2));
  check_gradients([](const Tensor<2>& values) { return diff(values, 2); }, x);
}

TEST(Diff, TakesEveryKind) {
  expect_values(diff(Tensor<1, Bool>{true, true, false}), {0, 1});
  expect_identical(diff(ints({5, 3}, {2}, DType::u8)), ints({254}, {1}, DType::u8));
  expect_values(diff(Tensor<1, Int>{INT64_MAX - 1, INT64_MAX}), {1});
  expect_values(as_real(diff(make_complex(floats({1, 3}), floats({5, 1})))), {2, -4});
  // The first differences are beyond f16.
  expect_values(diff(floats({-40000, 40000, 60000}, {3}, DType::f16), 2), {-60000});
}

TEST(Interp, JoinsThePointsAndHoldsTheEnds) {
  for (const DType dtype : float_dtypes) {
    const auto x = floats({-1, 0, 0.5, 1, 2, 3, 4, not_a_number, inf}, {3, 3}, dtype);
    const auto points = floats({0, 1, 1, 3}, {4}, dtype);
    const auto values = floats({0, 10, 20, 40}, {4}, dtype);
    expect_identical(interp(x, points, values), floats({0, 0, 5, 20, 30, 40, 40, not_a_number, 40}, {3, 3}, dtype));
    expect_values(interp(x, points, values, {.left = -1, .right = 99}), {-1, 0, 5, 20, 30, 40, 99, not_a_number, 99});
  }
  static_assert(std::is_same_v<decltype(interp(0.5, Tensor<1>(), Tensor<1>())), Tensor<0>>);
  expect_tensor(interp(0.1, floats({0.1F, 1}), floats({3, 4}), {.left = 0}), {}, {3});
  expect_values(interp(floats({0, 1, 2}), floats({1}), floats({7}), {.right = 9}), {7, 7, 9});
  expect_values(interp(floats({0, 1, 2}), floats({1, 1}), floats({7, 8})), {7, 8, 8});
  expect_type(interp(floats({}, {0, 2}), floats({1}), floats({7})), DType::f32, {0, 2});
}

TEST(Interp, HoldsAtInfinitiesAndHugeValues) {
  expect_values(interp(floats({0, 0.5, 1, 1.5, 2, 2.5, 3.5}), counting({5}), floats({1, inf, 3, -inf, inf})),
                {1, inf, inf, inf, 3, -inf, not_a_number});
  const auto huge = floats({-0x1p1023, 0x1p1023}, {2}, DType::f64);
  expect_values(interp(huge / 2, huge, huge), {-0x1p1022, 0x1p1022});
}

TEST(Interp, HasGradientsForAllThree) {
  check_gradients([](const auto& x, const auto& points, const auto& values) { return interp(x, points, values); },
                  std::tuple(floats({-1, 0.5, 2, 2.5, 7}), floats({0, 1, 3}), floats({2, -1, 5})), {.order = 2});
  const auto x = floats({-inf, 1, not_a_number, 3}).require_grad();
  const auto points = floats({0, 1, 3}).require_grad();
  const Gradients gradients = backward(sum(interp(x, points, floats({2, -1, 5}))));
  expect_values(gradients[x], {0, 3, 0, 3});
  expect_values(gradients[points], {0, -3, -3});
}

TEST(Interp, TakesManyQueriesInBlocks) {
  const auto x = counting({2, 35'000}).require_grad();
  const auto values = floats({0, 0x1p18}, {2}, DType::f64).require_grad();
  const auto y = interp(x, floats({0, 0x1p17}), values);
  expect_identical(y, (2 * x).to(DType::f64));
  const Gradients gradients = backward(sum(y));
  expect_all(gradients[x], 2);
  const double shares = 70'000.0 * 69'999 / 0x1p18;
  expect_values(gradients[values], {70'000 - shares, shares});
}

TEST(Interp, RefusesBadPoints) {
  const auto x = floats({1, 2});
  EXPECT_ERROR(ValueError, "interp: the 2 points must be finite and must not decrease", interp(x, x.flip(0), x));
  EXPECT_ERROR(ValueError, "must be finite", interp(x, floats({0, inf}), x));
  EXPECT_ERROR(ShapeError, "interp: points [2] and values [1]", interp(x, x, floats({1})));
  EXPECT_ERROR(ShapeError, "not 0", interp(x, zeros({0}), zeros({0})));
  EXPECT_ERROR(TypeError, "interp", interp(AnyTensor(ints({1})), x, x));
}

}  // namespace
}  // namespace kiln::test
