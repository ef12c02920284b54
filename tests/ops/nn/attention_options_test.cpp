// Attention with a sliding window, a soft cap, sinks and dropout, and on the bf16 dot product.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <tuple>
#include <vector>

#include "core/context.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/reference.h"
#include "support/term_magnitudes.h"
#include "support/with_bf16_dot.h"

namespace kiln::test {
namespace {

/// A fourth input is the sinks, and a fifth the mask. Every call drops the same weights.
TestOperation seeded_attention(const AttentionOptions& options) {
  return [options](const TestInputs& x) {
    Generator generator(7);
    AttentionOptions all = options;
    all.generator = &generator;
    if (x.size() > 3) all.sinks = x[3];
    if (x.size() > 4) all.mask = x[4];
    return attention(x[0], x[1], x[2], all);
  };
}

/// The result, untracked and tracked, and the gradient of each input.
TestInputs result_and_gradients(const TestOperation& attend, const TestInputs& inputs) {
  TestInputs leaves;
  for (const auto& input : inputs) leaves.push_back(input.require_grad());
  const auto result = attend(leaves);
  const Gradients gradients = backward(result, uniform_gradient(result.shape()).to(DType::bf16).to(result.dtype()));
  TestInputs all = {attend(inputs), result.detach()};
  for (const auto& leaf : leaves) all.push_back(gradients[leaf]);
  return all;
}

TestInputs converted_to(DType dtype, TestInputs tensors) {
  for (auto& x : tensors) x = x.to(dtype);
  return tensors;
}

TestInputs exact_outputs(const TestOperation& attend, const TestInputs& inputs) {
  const detail::ReferenceOnly reference_only;
  return result_and_gradients(attend, converted_to(DType::f64, inputs));
}

/// The largest error of `x`, as a share of the largest magnitude in `exact`.
double relative_error(const Tensor<dynamic>& x, const Tensor<dynamic>& exact) {
  return (max(abs(x.to(DType::f64) - exact)) / max(abs(exact))).item<double>();
}

struct OptionsCase {
  AttentionOptions options;
  std::vector<Shape> shapes;
};

/// Panels with odd ends and grouped heads, single queries over split keys, and more queries than keys.
std::vector<OptionsCase> cases_of_options() {
  const std::vector<Shape> panels = {{4, 45, 7}, {2, 171, 7}, {2, 171, 5}};
  const std::vector<Shape> with_sinks = {{4, 45, 7}, {2, 171, 7}, {2, 171, 5}, {4}};
  return {
      {{.causal = true}, {{2, 70, 32}, {2, 70, 32}, {2, 70, 32}}},
      {{.causal = true, .window = 21}, panels},
      {{.window = 30}, {{150, 4}, {101, 4}, {101, 4}}},
      {{.causal = true, .window = 900, .soft_cap = 1}, {{3, 2, 8}, {1, 1301, 8}, {1, 1301, 8}, {3}}},
      {{.soft_cap = 0.75}, panels},
      {{.mask = counting({171}) < 90}, with_sinks},
      {{.dropout = 0.3}, panels},
      {{.causal = true, .window = 50, .soft_cap = 2, .dropout = 0.5},
       {{2, 2, 33, 4}, {1, 99, 4}, {1, 99, 4}, {2, 2}, {33, 99}}},
  };
}

TEST(AttentionWithOptions, FollowTheirDefinitions) {
  const TestInputs x = converted_to(DType::f64, uniform_inputs({{2, 5, 3}, {2, 8, 3}, {2, 8, 4}, {2}, {5, 8}}));
  const auto distance = arange(3, 8).unsqueeze(1) - arange(0, 8);
  for (const bool causal : {false, true}) {
    const auto scores = tanh(matmul(x[0], x[1].transpose()) * 0.5 / 1.5) * 1.5 + x[4];
    const auto exponentials = where((distance < 3) & (distance > (causal ? -1 : -3)), exp(scores), 0);
    const auto weights = exponentials / (sum(exponentials, 2, keepdim) + exp(x[3]).reshape({2, 1, 1}));
    Generator generator(7);
    const auto expected = matmul(dropout(weights, 0.25, {.generator = &generator}), x[2]);
    const auto attend =
        seeded_attention({.causal = causal, .scale = 0.5, .window = 3, .soft_cap = 1.5, .dropout = 0.25});
    expect_near(attend(x), expected.to_vector<double>(), 32 * f64_epsilon);
  }
}

TEST(AttentionWithOptions, KernelsMatchTheReference) {
  for (const OptionsCase& each : cases_of_options()) {
    SCOPED_TRACE(testing::Message() << each.shapes[0] << " by " << each.shapes[1]);
    const TestOperation attend = seeded_attention(each.options);
    const TestInputs inputs = uniform_inputs(each.shapes);
    const TestInputs exact = exact_outputs(attend, inputs);
    on_every_target([&] {
      const TestInputs narrow = result_and_gradients(attend, inputs);
      const TestInputs wide = result_and_gradients(attend, converted_to(DType::f64, inputs));
      // The terms of a sum are a few times as large as the largest sum.
      for (std::size_t i = 0; i < exact.size(); ++i) {
        EXPECT_LT(relative_error(narrow[i], exact[i]), 4 * summation_tolerance) << "output " << i;
        EXPECT_LT(relative_error(wide[i], exact[i]), 4 * summation_tolerance * f64_epsilon / f32_epsilon)
            << "output " << i;
      }
    });
  }
}

TEST(AttentionWithOptions, HaveSecondGradients) {
  const TestInputs x = uniform_inputs({{2, 3, 2}, {1, 5, 2}, {1, 5, 2}, {2}});
  const auto attend = seeded_attention({.causal = true, .window = 3, .soft_cap = 1.5, .dropout = 0.25});
  check_gradients([&](auto q, auto k, auto v, auto sinks) { return attend({q, k, v, sinks}); },
                  std::tuple(x[0], x[1], x[2], x[3]), {.order = 2});
}

TEST(AttentionWithOptions, DoNotDependOnTheNumberOfThreads) {
  const auto attend = seeded_attention({.causal = true, .window = 101, .soft_cap = 3, .dropout = 0.1});
  const TestInputs inputs = uniform_inputs({{4, 330, 8}, {2, 333, 8}, {2, 333, 8}, {4}});
  expect_same_on_any_threads(attend, inputs);
  const WithBf16Dot dot;
  const Autocast scope(DType::bf16);
  expect_same_on_any_threads(seeded_attention({.window = 40}), inputs);
}

TEST(AttentionWithOptions, AWindowSkipsTheKeysOutsideIt) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU holds all of the scores";
  // No machine could visit all of these keys.
  const auto keys = ones({1, 8}).expand({std::int64_t{1} << 50, 8});
  for (const std::int64_t queries : {1, 70}) {
    expect_all(attention(ones({queries, 8}), keys, keys, {.causal = true, .window = 1}), 1);
  }
}

TEST(AttentionWithOptions, ASinkTakesItsShareOfTheWeight) {
  for (const std::int64_t queries : {1, 20}) {
    const auto y = attention(zeros({3, queries, 1}), zeros({3, 1}), ones({3, 1}), {.sinks = floats({0, -inf, 1e30})});
    expect_near(y.narrow(1, 0, 1), {0.75, 1, 0}, f32_epsilon);
    expect_all(
        attention(zeros({queries, 1}), zeros({3, 1}), ones({3, 1}), {.mask = zeros({3}) > 0, .sinks = scalar(1.0)}), 0);
  }
}

TEST(AttentionWithOptions, DropoutDrawsFromTheGeneratorAndACheckpointReplaysIt) {
  const auto x = uniform_inputs({{2, 20, 4}})[0].require_grad();
  const auto attend = [](const Tensor<dynamic>& y) { return attention(y, y, y, {.dropout = 0.5}); };
  seed(3);
  const auto first = attend(x);
  EXPECT_FALSE(all(attend(x) == first).item<bool>());
  const Generator::State after = default_generator().state();
  expect_identical(attention(x, x, x, {.dropout = 0}).detach(), attention(x, x, x).detach());
  EXPECT_EQ(default_generator().state(), after);
  expect_all(attention(x, x, x, {.dropout = 1}), 0);

  seed(3);
  const auto replayed = checkpoint(attend, x);
  expect_identical(replayed.detach(), first.detach());
  expect_identical(backward(sum(replayed))[x], backward(sum(first))[x]);
}

TEST(AttentionWithOptions, AutocastRoundsToBf16AndNothingElseDoes) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU has no kernel for attention";
  constexpr double bf16_rounding = 0x1p-8;
  for (const OptionsCase& each : cases_of_options()) {
    if (each.shapes[0][-2] < 32) continue;
    SCOPED_TRACE(testing::Message() << each.shapes[0] << " by " << each.shapes[1]);
    const TestOperation attend = seeded_attention(each.options);
    const TestInputs inputs = uniform_inputs(each.shapes);
    const TestInputs exact = exact_outputs(attend, inputs);
    on_every_target([&] {
      const TestInputs plain = result_and_gradients(attend, inputs);
      const WithBf16Dot dot;
      const TestInputs unasked = result_and_gradients(attend, inputs);
      const Autocast scope(DType::bf16);
      const TestInputs rounded = result_and_gradients(attend, inputs);
      for (std::size_t i = 0; i < exact.size(); ++i) {
        expect_identical(unasked[i], plain[i]);
        // A term has up to four rounded factors, and the absolute error of its score.
        EXPECT_LT(relative_error(rounded[i], exact[i]), 6 * bf16_rounding) << "output " << i;
        EXPECT_GT(relative_error(rounded[i], exact[i]), bf16_rounding / 64) << "output " << i;
      }
    });
  }
}

TEST(AttentionWithOptions, OperandsOfBf16EnterTheDotProductExactly) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU has no kernel for attention";
  // Scores of about 30 would be off by a tenth if the scaled queries were rounded again.
  const TestInputs inputs = converted_to(DType::bf16, uniform_inputs({{40, 24}, {50, 24}, {50, 24}}, -6, 6));
  const TestOperation attend = seeded_attention({});
  const TestInputs exact = exact_outputs(attend, inputs);
  const TestInputs widened = result_and_gradients(attend, converted_to(DType::f32, inputs));
  const WithBf16Dot dot;
  const TestInputs rounded = result_and_gradients(attend, inputs);
  EXPECT_FALSE(all(rounded[0] == widened[0].to(DType::bf16).to(rounded[0].dtype())).item<bool>());
  // The weights are rounded, and then the result. A gradient has one more rounded factor.
  for (std::size_t i = 0; i < exact.size(); ++i) {
    EXPECT_LT(relative_error(rounded[i], exact[i]), (i < 2 ? 2 : 3) * 0x1p-8) << "output " << i;
  }
}

TEST(AttentionWithOptions, BadArgumentsThrow) {
  const auto x = counting({4, 3, 2});
  EXPECT_ERROR(ValueError, "attention: the window is 0", attention(x, x, x, {.window = 0}));
  EXPECT_ERROR(ValueError, "attention: the soft cap is 0", attention(x, x, x, {.soft_cap = 0}));
  EXPECT_ERROR(ValueError, "attention: the soft cap is inf", attention(x, x, x, {.soft_cap = inf}));
  EXPECT_ERROR(ValueError, "attention: the dropout is 1.5", attention(x, x, x, {.dropout = 1.5}));
  EXPECT_ERROR(ShapeError, "the sinks [3] do not broadcast to the heads [4]", attention(x, x, x, {.sinks = ones({3})}));
  EXPECT_ERROR(TypeError, "attention: the sinks are of i64", attention(x, x, x, {.sinks = ints({1})}));
}

}  // namespace
}  // namespace kiln::test
