// Given gradients, the gradients of parts, and arithmetic on `Gradients`.
#include <gtest/gtest.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "autodiff/graph.h"
#include "kiln/arithmetic.h"
#include "kiln/check_gradients.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/optimizers.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Gradients, SayWhyThereIsNone) {
  const auto w = ones({2}).require_grad();
  const Gradients gradients = backward(sum(w));
  EXPECT_ERROR(GradientError, "it is not tracked", gradients[ones({2})]);
  EXPECT_ERROR(GradientError, "it is not a leaf", gradients[w * 2]);
  EXPECT_ERROR(GradientError, "the loss does not depend on it", gradients[ones({2}).require_grad()]);
}

TEST(Backward, TakesTheGradientOfAResultOfAnyShape) {
  const auto w = floats({1, 2}).require_grad();
  const auto given = floats({3, 4}, {2}, DType::f64).require_grad();
  const auto gradient = backward(w, given)[w];
  expect_identical(gradient, floats({3, 4}));
  EXPECT_FALSE(gradient.requires_grad());
  expect_values(backward(sum(backward(w * w, given, {.differentiable = true})[w]))[given], {2, 4});
  EXPECT_ERROR(ShapeError, "the result [2] and its gradient [1]", backward(w, ones({1})));
  EXPECT_ERROR(GradientError, "not tracked", backward(w.detach(), given));
}

TEST(Backward, ALoopOverSlicesCostsInProportionToTheTensor) {
  for (const std::int64_t columns : {std::int64_t{8}, deferred_length}) {
    const auto x = ones({200, columns}).require_grad();
    auto total = sum(x);
    for (int row = 0; row < 200; ++row) total = total + sum(square(x.slice(row)));
    const auto expect_linear = [&](const Tensor<0>& loss, bool differentiable) {
      const Meter meter;
      auto gradient = backward(loss, {.keep_graph = true, .differentiable = differentiable})[x];
      EXPECT_LT(meter.elements() + meter.bytes_copied() / 4, 30 * x.size());
      return gradient;
    };
    expect_all(expect_linear(total, false), 3);
    expect_all(expect_linear(sum(square(expect_linear(total, true))), false), 12);
  }
}

TEST(Backward, PartsThatOverlapOrCoverEverythingAddUp) {
  const auto mixed = [](auto x) {
    return square(x.slice(Range{})) * x.slice(Range{.step = -1}) + x.slice(1) * x.diagonal() * sum(x.narrow(1, 1, 0)) +
           x * sum(square(x.unfold(0, 2, 1))) + square(x.slice(Range{}, 2)) * x.diagonal();
  };
  check_gradients(mixed, floats(uniform(9, 1), {3, 3}), {.order = 2});
  for (const std::int64_t length : lengths) {
    const auto x = ones({length}).require_grad();
    const auto given = ones({length});
    const auto gradient = backward(x.slice(Range{}) + x.slice(Range{}) + sum(x.slice(Range{1})), given)[x];
    expect_values(gradient.slice(0), {2});
    expect_all(gradient.slice(Range{1}), static_cast<double>(2 + length));
    expect_all(given, 1);
  }
}

TEST(Gradients, AddLeafByLeafWithoutChangingCopies) {
  for (const std::int64_t length : lengths) {
    const auto a = ones({length}).require_grad();
    const auto b = ones({length}).require_grad();
    const Gradients first = backward(sum(a * 2));
    Gradients total;
    total += first;
    const Gradients copy = total;
    total += backward(sum(a + b * 5));
    total += total;
    total *= 0.5;
    total[b](0) = 5;
    expect_all(total[a], 3);
    expect_all(total[b], 5);
    copy[a].fill(9);
    expect_all(first[a], 2);
    EXPECT_EQ(copy.size(), 1U);

    const Meter meter;
    for (int round = 0; round < 5; ++round) total += first;
    EXPECT_EQ(meter.live_bytes(), 0);
  }
}

// Each copy of a tracked gradient is recorded, so the count of nodes shows even work that runs no kernel.
TEST(Gradients, WorkOnOneLeafCostsTheSameHoweverManyOthersThereAre) {
  std::vector<AnyTensor> leaves;
  Gradients total;
  const auto cost_of_one_more = [&] {
    const auto leaf = ones({2}).require_grad();
    leaves.emplace_back(leaf);
    const Gradients own = backward(sum(square(leaf)), {.differentiable = true});
    const Meter meter;
    const std::uint64_t nodes = detail::next_order();
    total += own;
    total += own;
    clip_grad_norm(total, 1, {.norm_type = inf, .leaves = {{leaf}}});
    return std::pair(meter.kernels(), detail::next_order() - nodes);
  };
  const auto first = cost_of_one_more();
  while (leaves.size() < 3000) ASSERT_EQ(cost_of_one_more(), first);

  const auto kernels_of_a_step = [&](std::ptrdiff_t count) {
    Sgd optimizer({leaves.begin(), leaves.begin() + count});
    for (const AnyTensor& leaf : leaves) total[leaf].eval();
    const Meter meter;
    optimizer.step(total);
    return meter.kernels();
  };
  EXPECT_EQ(kernels_of_a_step(3000), 1000 * kernels_of_a_step(3));
  expect_near(total[leaves[0]], {1, 1}, 1e-6);
}

TEST(ClipGradNorm, ScalesAllGradientsTogether) {
  const auto a = ones({1}).require_grad();
  const auto b = ones({2}, {.dtype = DType::bf16}).require_grad();
  const Gradients original = backward(sum(a * 3) + sum(b * floats({0, -4})));
  const auto expect_clipped = [&](double max_norm, const ClipOptions& options, double norm, double of_a, double of_b) {
    Gradients gradients = original;
    expect_identical(clip_grad_norm(gradients, max_norm, options), floats({norm}, {}));
    expect_near(gradients[a], {of_a}, 1e-5);
    expect_identical(gradients[b], floats({0, of_b}, {2}, DType::bf16));
  };
  expect_clipped(2.5, {}, 5, 1.5, -2);
  expect_clipped(inf, {}, 5, 3, -4);
  expect_clipped(3.5, {.norm_type = 1}, 7, 1.5, -2);
  expect_clipped(1, {.norm_type = inf}, 4, 0.75, -1);
  expect_clipped(1, {.norm_type = 3, .leaves = {{b}}}, 4, 3, -1);

  Gradients exploded = backward(sum(a * 1e30));
  expect_values(clip_grad_norm(exploded, 1), {1e30F});
  expect_near(exploded[a], {1}, 1e-6);
  exploded *= not_a_number;
  expect_values(clip_grad_norm(exploded, 1), {not_a_number});
  Gradients none;
  expect_values(clip_grad_norm(none, 1), {0});
  EXPECT_ERROR(ValueError, "max_norm is -1", clip_grad_norm(none, -1));
  EXPECT_ERROR(ValueError, "norm_type is 0", clip_grad_norm(none, 1, {.norm_type = 0}));
  EXPECT_ERROR(GradientError, "tensor 1 of the list", clip_grad_norm(none, 1, {.leaves = {{a, a * 1}}}));
}

template <class Kind, class Options>
void expect_state_resumes(const Options& options) {
  const auto train = [](Optimizer& optimizer, const std::vector<AnyTensor>& leaves, std::size_t used) {
    for (int step = 0; step < 3; ++step) {
      Gradients gradients;
      for (std::size_t i = 0; i < used; ++i) gradients += backward(sum(exp(leaves[i].as<1>())));
      optimizer.step(gradients);
    }
  };
  const std::vector<AnyTensor> leaves = {floats(uniform(deferred_length, 1)).require_grad(),
                                         floats(uniform(5, 2), {5}, DType::f16).require_grad(),
                                         ones({2}).require_grad()};
  Kind original(leaves, options);
  original.set_learning_rate(0.03);
  train(original, leaves, 2);
  const auto state = original.state();
  std::vector<AnyTensor> copies;
  copies.reserve(leaves.size());
  for (const AnyTensor& leaf : leaves) copies.push_back(leaf.require_grad());
  train(original, leaves, 3);

  Kind resumed(copies, options);
  resumed.set_state(state);
  for (const auto& [name, tensor] : state) tensor.fill(0);
  train(resumed, copies, 3);
  for (std::size_t i = 0; i < leaves.size(); ++i) expect_identical(copies[i], leaves[i]);
}

TEST(OptimizerState, ARestoredOptimizerGoesOnBitForBit) {
  expect_state_resumes<Sgd>(SgdOptions{});
  expect_state_resumes<Sgd>(SgdOptions{.momentum = 0.9, .nesterov = true});
  expect_state_resumes<AdamW>(AdamWOptions{});
}

TEST(OptimizerState, AMismatchThrowsAndChangesNothing) {
  const auto w = ones({2}).require_grad();
  AdamW source({w}, {.learning_rate = 0.5});
  source.step(backward(sum(w)));
  AdamW target({w});
  const auto with = [&](const char* name, const AnyTensor& value) {
    auto state = source.state();
    state[name] = value;
    return state;
  };
  EXPECT_ERROR(ShapeError, "\"0.exp_avg_sq\" is [3], but must be [2]",
               target.set_state(with("0.exp_avg_sq", ones({3}))));
  EXPECT_ERROR(TypeError, "\"0.step\" is f32, but must be i64", target.set_state(with("0.step", scalar(1.0))));
  EXPECT_ERROR(ValueError, "\"0.step\" is -1", target.set_state(with("0.step", ints({-1}, {}))));
  EXPECT_ERROR(ValueError, "\"1.step\" is unknown", target.set_state(with("1.step", ints({0}, {}))));
  EXPECT_ERROR(ValueError, "learning_rate is -1",
               target.set_state(with("learning_rate", floats({-1}, {}, DType::f64))));
  EXPECT_ERROR(ValueError, "Sgd::set_state: \"0.momentum_buffer\" is missing",
               Sgd({w}, {.momentum = 0.9}).set_state(source.state()));
  EXPECT_TRUE(target.learning_rate() == 1e-3 && target.state().size() == 2);
}

}  // namespace
}  // namespace kiln::test
