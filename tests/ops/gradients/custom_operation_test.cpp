// Operations with a rule of the user's own, and check_gradients.
#include "kiln/custom_operation.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <tuple>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/buffer.h"
#include "kiln/check_gradients.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/indexing.h"
#include "kiln/reduction.h"
#include "kiln/trigonometry.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

auto custom_product() {
  return CustomOperation(
      "product", [](auto a, auto b) { return a * b; },
      [](auto gradient, auto a, auto b) { return std::tuple(gradient * b, gradient * a); });
}

TEST(CustomOperation, IsDifferentiatedByItsRule) {
  const CustomOperation clipped(
      "clipped", [](const Tensor<1>& x) { return x; },
      [](const Tensor<1>& gradient, const Tensor<1>& /*x*/) { return minimum(gradient, 2); });
  const auto x = ones({2}).require_grad();
  const Tensor<1> y = clipped(x);
  expect_values(backward(y, floats({1, 5}))[x], {1, 2});

  const auto plain = ones({2});
  clipped(plain).fill(3);
  expect_all(plain, 1);
}

TEST(CustomOperation, TakesSeveralInputsOfWhichSomeHaveNoGradient) {
  const CustomOperation scaled(
      "scaled", [](auto a, auto count, auto b) { return a * count.template to<Float>() + b; },
      [](auto gradient, auto /*a*/, auto count, auto /*b*/) {
        return std::tuple(gradient * count.template to<Float>(), Tensor<0>(), Tensor<0>());
      });
  const auto a = ones({2}, {.dtype = DType::f16}).require_grad();
  const auto b = ones({2}).require_grad();
  const Gradients gradients = backward(sum(scaled(a, ints({2, 3}), b)));
  expect_identical(gradients[a], floats({2, 3}, {2}, DType::f16));
  EXPECT_FALSE(gradients.contains(b));
}

TEST(CustomOperation, IsDifferentiableTwiceIfItsRuleIs) {
  const CustomOperation exponential(
      "exponential", [](auto x) { return exp(x); },
      [](auto gradient, auto result, auto /*x*/) { return gradient * result; });
  check_gradients([&](auto a, auto b) { return exponential(custom_product()(a, b)); },
                  std::tuple(floats({0.5, -1}), floats({2, 0.25})), {.order = 2});
}

TEST(CustomOperation, NoWriteReachesWhatItSaves) {
  const CustomOperation doubling(
      "doubling", [](auto x) { return x *= 2; },
      [](auto gradient, auto result, auto x) {
        result += 1;
        x += 1;
        return gradient *= result + x;
      });
  for (const std::int64_t length : lengths) {
    const auto x = ones({length}).require_grad();
    const auto y = doubling(x);
    expect_all(x, 1);
    const auto loss = sum(y + x);
    const NoGrad scope;
    x.fill(7);
    y.fill(7);
    expect_all(backward(loss, {.keep_graph = true})[x], 6);
    expect_all(backward(loss)[x], 6);
  }
}

TEST(CustomOperation, SaysWhatIsWrong) {
  const auto x = ones({2}).require_grad();
  EXPECT_ERROR(ShapeError, "product: the rule gives input 1, which is [1], a gradient of [2]",
               backward(sum(custom_product()(x, ones({1}).require_grad()))));
  const CustomOperation capturing(
      "capturing", [&](auto a) { return a * x; }, [](auto gradient, auto /*a*/) { return gradient; });
  EXPECT_ERROR(GradientError, "capturing: the forward function uses a tracked tensor", capturing(ones({2})));
}

TEST(CustomOperation, ChainsDeeplyLeaksNothingAndServesThreads) {
  const auto product = custom_product();
  const auto w = floats({1, 2}).require_grad();
  const Meter meter;
  {
    const auto one = ones(Shape{2});
    auto y = w;
    for (int step = 0; step < 50'000; ++step) y = product(y, one);
    expect_all(backward(sum(y), {.keep_graph = true})[w], 1);
  }
  in_parallel(2, [&](int /*index*/) {
    for (int round = 0; round < 100; ++round) expect_values(backward(sum(product(w, w)))[w], {2, 4});
  });
  EXPECT_EQ(meter.live_bytes(), 0);
}

TEST(Backward, ReleasesSavedValuesAsItGoes) {
  std::vector<std::int64_t> live;
  const Meter meter;
  const CustomOperation probe(
      "probe", [](auto x) { return x; },
      [&](auto gradient, auto /*x*/) {
        gradient.eval();
        live.push_back(meter.live_bytes());
        return gradient;
      });
  const auto x = floats(uniform(deferred_length, 1)).require_grad();
  auto y = x;
  for (int layer = 0; layer < 8; ++layer) y = tanh(probe(y)).eval();
  y = sum(y);
  backward(y);
  for (std::size_t i = 1; i < live.size(); ++i)
    EXPECT_LE(live[i], live[i - 1] - (i + 1 < live.size() ? x.byte_size() : 0));
}

TEST(CheckGradients, PassesRightRulesAndLeavesItsInputsAlone) {
  const auto x = counting({2, 3}).transpose();
  const NoGrad scope;
  check_gradients([](auto a, auto indices, auto /*unused*/) { return square(gather(a, 0, indices)); },
                  std::tuple(x, ints({2, 0}, {1, 2}), ones({1})), {.order = 2});
  check_gradients([](auto a) { return a * 2; }, x, {.order = 2});
  check_gradients([](auto a) { return a; }, ones({0}));
  expect_values(x, {0, 3, 1, 4, 2, 5});
}

TEST(CheckGradients, NamesTheWorstElement) {
  const auto error = floats({1, 1, 1.01, 1, 2, 1}, {2, 3});
  const CustomOperation wrong(
      "wrong", [](auto a, auto b) { return a + b; },
      [&](auto gradient, auto /*a*/, auto /*b*/) { return std::tuple(gradient, gradient * error); });
  EXPECT_ERROR(GradientError, "2 of 12 gradients differ from finite differences; the worst is at [1, 1] of input 1",
               check_gradients(wrong, std::tuple(error, error)));
  EXPECT_ERROR(GradientError, "[0] of input 0", check_gradients([](auto a) { return sqrt(a); }, floats({-1})));
  EXPECT_ERROR(GradientError, "gives 0 and", check_gradients([](auto a) { return a.detach(); }, floats({1})));

  const CustomOperation once(
      "once", [](auto x) { return x * x; }, [](auto gradient, auto x) { return gradient * 2 * x.detach(); });
  check_gradients(once, error);
  EXPECT_ERROR(GradientError, "gradients of gradients differ", check_gradients(once, error, {.order = 2}));
}

TEST(CheckGradients, RefusesWhatItCannotCheck) {
  const auto narrowed = [](auto a) { return a.template to<Float>(DType::f32); };
  EXPECT_ERROR(TypeError, "gives f32", check_gradients(narrowed, floats({1})));
  EXPECT_ERROR(TypeError, "no input is a Float", check_gradients(narrowed, std::tuple(ints({1}))));
  EXPECT_ERROR(ValueError, "order is 3", check_gradients(narrowed, floats({1}), {.order = 3}));
  EXPECT_ERROR(ValueError, "step is 0", check_gradients(narrowed, floats({1}), {.step = 0}));
  EXPECT_ERROR(ValueError, "tolerances", check_gradients(narrowed, floats({1}), {.absolute = -1}));
}

TEST(CustomOperation, GetsWritableTensorsWhateverTheLayout) {
  if (!on_cpu()) GTEST_SKIP() << "the host cannot write to a GPU's memory";
  const auto incremented = [](const auto& x) {
    x.template buffer<float>()[0] += 1;
    return x;
  };
  const CustomOperation step("step", incremented, [&](const auto&, const auto& x) { return incremented(x.detach()); });
  const Tensor<dynamic> x = floats({5}).require_grad();
  expect_values(step(x.detach().expand({2})), {6, 5});
  expect_values(backward(sum(step(x.expand({2}))))[x], {11});
}

}  // namespace
}  // namespace kiln::test
