// Distances between sets of points: their accuracy, gradients and memory.
#include "kiln/distances.h"

#include <gtest/gtest.h>

#include <cmath>
#include <tuple>
#include <type_traits>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/check_gradients.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/memory.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Cdist, TakesAnyPowerInEveryDtype) {
  for (const DType dtype : float_dtypes) {
    const auto a = floats({0, 0, 3, 4}, {2, 2}, dtype);
    const auto b = floats({3, 4, 0, 4, -9, -12}, {3, 2}, dtype);
    expect_type(cdist(a, b), dtype, {2, 3});
    expect_values(cdist(a, b), {5, 4, 15, 0, 3, 20});
    expect_values(cdist(a, b, {.p = 1}), {7, 4, 21, 0, 3, 28});
    expect_values(cdist(a, b, {.p = 0}), {2, 1, 2, 0, 1, 2});
    expect_values(cdist(a, b, {.p = inf}), {4, 4, 12, 0, 3, 16});
  }
  expect_near(cdist(floats({0, 0, 0}, {1, 3}), floats({3, 4, 5}, {1, 3}), {.p = 3}), {6}, f32_epsilon);
}

TEST(Cdist, BroadcastsAndTakesEmptySets) {
  static_assert(std::is_same_v<decltype(cdist(Tensor<2>(), Tensor<4>())), Tensor<4>>);
  const auto a = floats(whole_numbers(24, 1, -9, 9), {2, 1, 1, 1, 1, 1, 4, 3});
  const auto b = floats(whole_numbers(45, 2, -9, 9), {3, 5, 3});
  const auto expected = norm(a.reshape({2, 1, 4, 1, 3}) - b.unsqueeze(1), -1, {.p = 1});
  expect_identical(cdist(a, b, {.p = 1}), expected.reshape({2, 1, 1, 1, 1, 3, 4, 5}));
  expect_tensor(cdist(zeros({2, 0}), zeros({1, 0}), {.p = inf}), {2, 1}, {0, 0});
  for (const double p : {2.0, inf}) {
    const auto none = floats({}, {0, 3}).require_grad();
    const auto some = floats({1, 2, 3}, {1, 3}).require_grad();
    expect_values(backward(sum(cdist(none, some, {.p = p})) + sum(cdist(some, none, {.p = p})))[some], {0, 0, 0});
  }
}

TEST(Cdist, IsExactFarFromTheOriginAndAtAnyScale) {
  const auto far = floats({1e6, 1e6, 1e6 + 0.375, 1e6 + 0.5}, {2, 2});
  expect_values(cdist(far, far), {0, 0.625, 0.625, 0});
  for (const auto& [dtype, exponent] : {std::pair(DType::f32, 120), std::pair(DType::f64, 1000)}) {
    for (const double unit : {std::ldexp(1, exponent), std::ldexp(1, -exponent)}) {
      const auto x = floats({0, 0, 3 * unit, 4 * unit}, {2, 2}, dtype).require_grad();
      expect_values(cdist(x, x), {0, 5 * unit, 5 * unit, 0});
      expect_near(backward(sum(cdist(x, x)))[x], {-1.2, -1.6, 1.2, 1.6}, f32_epsilon);
    }
  }
}

TEST(Cdist, HasGradientsThatAreZeroBetweenEqualPoints) {
  for (const double p : {0.0, 0.5, 1.0, 2.0, 3.0, inf}) {
    const auto distances = [p](const auto& a, const auto& b) { return cdist(a, b, {.p = p}); };
    check_gradients(distances, std::tuple(floats(uniform(8, 3), {2, 2, 2}), floats(uniform(6, 4), {3, 2})),
                    {.order = 2});
    const auto x = floats({1, 2, 1, 2}, {2, 2}).require_grad();
    expect_all(backward(sum(distances(x, x)))[x], 0);
  }
}

TEST(Cdist, DoesNotHoldAllTheDifferences) {
  constexpr std::int64_t count = 160;
  constexpr std::int64_t coordinates = 256;
  const auto a = floats(whole_numbers(count * coordinates, 5, -9, 9), {count, -1}).require_grad();
  const auto b = floats(whole_numbers(count * coordinates, 6, -9, 9), {count, -1}).require_grad();
  reset_peak_memory();
  const std::int64_t before = memory_stats(default_device()).live_bytes;
  const auto distances = cdist(a, b, {.p = 1});
  const Gradients gradients = backward(sum(distances));
  EXPECT_LT(memory_stats(default_device()).peak_bytes - before, count * count * coordinates * 4 / 2);
  // The last row is in the last of several blocks, and the gradient of a row of `b` comes from all of them.
  expect_identical(distances.slice(-1), sum(abs(a.slice(-1) - b), 1));
  expect_identical(gradients[a].slice(-1), sum(sign(a.slice(-1) - b), 0));
  expect_values(gradients[b].slice(0), sum(sign(b.slice(0) - a), 0).to_vector<double>());
}

TEST(Cdist, RefusesBadArguments) {
  EXPECT_ERROR(ShapeError, "cdist: [2, 3] and [2, 1]: the last sizes must be equal",
               cdist(zeros({2, 3}), zeros({2, 1})));
  EXPECT_ERROR(ShapeError, "cdist: [2, 1, 1] and [3, 1, 1]", cdist(zeros({2, 1, 1}), zeros({3, 1, 1})));
  EXPECT_ERROR(ShapeError, "cdist needs points", cdist(floats({1, 2, 3}), zeros({1, 3})));
  EXPECT_ERROR(ValueError, "cdist: p is -1", cdist(zeros({1, 1}), zeros({1, 1}), {.p = -1}));
}

}  // namespace
}  // namespace kiln::test
