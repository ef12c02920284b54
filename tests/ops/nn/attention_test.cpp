// Scaled dot-product attention: accuracy, extreme inputs, costs and errors.
#include "kiln/attention.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/error.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/reference.h"
#include "support/term_magnitudes.h"

namespace kiln::test {
namespace {

/// A fourth input is the mask.
TestOperation attention_with(const AttentionOptions& options) {
  return [options](const TestInputs& x) {
    AttentionOptions all = options;
    if (x.size() > 3) all.mask = x[3];
    return attention(x[0], x[1], x[2], all);
  };
}

TEST(Attention, KernelsMatchTheReference) {
  const auto check = [](const AttentionOptions& options, const std::vector<Shape>& shapes) {
    const TestInputs inputs = uniform_inputs(shapes);
    const TestOperation attend = attention_with(options);
    const auto gradient = uniform_gradient(attend(inputs).shape());
    // A probability also inherits the absolute error of its score, which has up to 16 terms of up to 1.
    expect_kernels_match_reference(attend, inputs, gradient, attention_terms(inputs, gradient, options),
                                   2 * summation_tolerance);
  };
  check({}, {{2, 70, 16}, {2, 101, 16}, {2, 101, 19}});
  check({.causal = true}, {{3, 90, 5}, {1, 200, 5}, {1, 200, 3}});
  check({.causal = true}, {{150, 4}, {20, 4}, {20, 4}});
  check({.causal = true}, {{2, 2, 7}, {1, 1300, 7}, {1, 1300, 16}, {2, 1, 1300}});
  check({}, {{4, 35, 4}, {2, 99, 4}, {2, 99, 4}, {35, 99}});
  check({}, {{35, 4}, {9, 4}, {9, 4}, {35, 1}});
  // Whole tiles are hidden, partly hidden and shown, and so are whole splits of the keys.
  const auto padding = counting({1300}) > 700;
  check({.mask = padding}, {{1, 8}, {1300, 8}, {1300, 8}});
  check({.mask = padding}, {{20, 8}, {1300, 8}, {1300, 8}});
  check({.mask = counting({150}) < 101}, {{2, 20, 8}, {1, 150, 8}, {1, 150, 8}});
}

TEST(Attention, DoesNotDependOnTheNumberOfThreads) {
  const TestOperation causal = attention_with({.causal = true});
  expect_same_on_any_threads(causal, uniform_inputs({{4, 300, 8}, {2, 300, 8}, {2, 300, 8}}));
  expect_same_on_any_threads(causal, uniform_inputs({{2, 1, 16}, {1, 3000, 16}, {1, 3000, 16}}));
}

TEST(Attention, CausalAlignsTheLastQueryWithTheLastKey) {
  const auto values = floats({0, 2, 4, 6}, {4, 1});
  expect_near(attention(zeros({2, 1}), zeros({4, 1}), values, {.causal = true}), {2, 3}, 1e-7);
  expect_near(attention(zeros({6, 1}), zeros({4, 1}), values, {.causal = true}), {0, 0, 0, 1, 2, 3}, 1e-7);
}

TEST(Attention, AQueryThatSeesNoKeyGivesZerosAndFiniteGradients) {
  for (const std::int64_t n : {std::int64_t{0}, std::int64_t{5}, deferred_length}) {
    const auto sees = floats({1, 0, 1}, {3, 1}).expand({3, n}) > 0;
    for (const AnyTensor& mask : {AnyTensor(sees), AnyTensor(where(sees, zeros({3, n}), -inf))}) {
      for (const bool differentiable : {false, true}) {
        TestInputs x = uniform_inputs({{3, 4}, {n, 4}, {n, 4}});
        expect_all(attention(x[0], x[1], x[2], {.mask = mask}).slice(1), 0);
        for (auto& input : x) input = input.require_grad();
        const auto y = attention(x[0], x[1], x[2], {.mask = mask});
        expect_all(y.slice(1), 0);
        const Gradients gradients = backward(sum(y), {.differentiable = differentiable});
        expect_all(gradients[x[0]].slice(1), 0);
        for (const auto& input : x) EXPECT_TRUE(all(is_finite(gradients[input])));
      }
    }
  }
}

TEST(Attention, VeryLowScoresAreNotHidden) {
  const auto values = floats({1, 3}, {2, 1}).require_grad();
  const auto y = attention(zeros({1, 1}), zeros({2, 1}), values, {.mask = full({2}, -0x1.fffffeP127)});
  expect_values(y, {2});
  expect_values(backward(sum(y))[values], {0.5, 0.5});
}

TEST(Attention, AveragesHugeValuesWithoutOverflow) {
  for (const std::int64_t queries : {1, 20}) {
    const auto values = floats(repeated({0x1p127, 1}, 128), {128, 2});
    expect_values(attention(zeros({queries, 1}), zeros({128, 1}), values), repeated({0x1p127, 1}, queries));
  }
}

TEST(Attention, ABoolMaskHidesEvenANanKey) {
  const auto keys = floats({not_a_number, 1}, {2, 1});
  for (const std::int64_t queries : {1, 20}) {
    expect_all(attention(ones({queries, 1}), keys, floats({1, 3}, {2, 1}), {.mask = counting({2}) > 0}), 3);
  }
}

TEST(Attention, NeedsMemoryLinearInTheLength) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU holds all of the scores";
  constexpr std::int64_t n = 3000;  // the scores would take 36 MB or more
  const ThreadCount threads(2);
  for (const DType dtype : float_dtypes) {
    const auto x = floats(uniform(n * 4, 1), {n, 4}, dtype).require_grad();
    const Meter meter;
    std::atomic<bool> done = false;
    std::int64_t peak = 0;
    std::thread watcher([&] {
      for (; !done; std::this_thread::yield()) peak = std::max(peak, meter.live_bytes());
    });
    EXPECT_TRUE(backward(sum(attention(x, x, x, {.causal = true}))).contains(x));
    done = true;
    watcher.join();
    EXPECT_LT(peak, 5'000'000);
  }
}

TEST(Attention, ReadsASliceOfACacheInPlace) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU has no kernel for attention";
  for (const DType dtype : {DType::f32, DType::f16}) {
    const auto cache = floats(uniform(2000 * 2 * 16, 1), {2000, 2, 16}, dtype);
    const auto keys = cache.narrow(0, 0, 300).swap_dims(0, 1);
    const auto queries = floats(uniform(4 * 16, 2), {4, 1, 16});
    const Meter meter;
    const auto y = attention(queries, keys, keys).eval();
    EXPECT_EQ(meter.kernels(), 1);
    EXPECT_EQ(meter.bytes_copied(), 0);
    expect_identical(y, attention(queries, keys.to(DType::f32), keys.contiguous()));
  }
}

TEST(Attention, BadArgumentsThrow) {
  const auto x = counting({4, 3, 2});
  EXPECT_ERROR(ShapeError, "attention: queries [4, 3, 2], keys [3, 5]", attention(x, counting({3, 5}), x));
  EXPECT_ERROR(ShapeError, "the same length", attention(x, x, counting({4, 2})));
  EXPECT_ERROR(ShapeError, "[..., length, size]", attention(counting({2}), x, x));
  EXPECT_ERROR(ShapeError, "key heads must divide", attention(x, counting({3, 3, 2}), counting({3, 2})));
  EXPECT_ERROR(ShapeError, "batch axes", attention(x.expand({2, 4, 3, 2}), x.expand({3, 4, 3, 2}), x));
  EXPECT_ERROR(ShapeError, "the mask [2] does not broadcast", attention(x, x, x, {.mask = ones({2})}));
  EXPECT_ERROR(TypeError, "attention: the mask is of i64", attention(x, x, x, {.mask = ints({1})}));
  EXPECT_ERROR(ValueError, "attention: the scale is inf", attention(x, x, x, {.scale = inf}));
  const auto huge = ones({1, 1}).expand({std::int64_t{1} << 40, 1});
  EXPECT_ERROR(ShapeError, "attention", attention(huge, huge, huge));
}

}  // namespace
}  // namespace kiln::test
