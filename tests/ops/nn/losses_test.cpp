// What libtorch cannot show of the losses: static ranks, extreme inputs, costs and errors.
#include "kiln/losses.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/softmax.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// The error for two equal logits. Their loss is log(2), from `log1p`, which is within 2 ULP. Their probabilities come
/// from `exp` of that, which a GPU may miss by 3 ULP.
constexpr double equal_logits_tolerance = 4 * f32_epsilon;

TEST(LossRanks, AnUnreducedLossHasAStaticRank) {
  const Tensor<3> x = zeros({2, 3, 4});
  const Tensor<2, Int> classes = zeros<Int>({2, 4});
  static_assert(std::same_as<decltype(cross_entropy(x, classes, {}, Reduction::sum)), Tensor<0>>);
  static_assert(std::same_as<decltype(cross_entropy(x, classes, unreduced)), Tensor<2>>);
  static_assert(std::same_as<decltype(cross_entropy(x, x, unreduced)), Tensor<2>>);
  static_assert(std::same_as<decltype(cross_entropy(floats({}), classes, unreduced)), Tensor<2>>);
  static_assert(std::same_as<decltype(cross_entropy(floats({}), ints({}), unreduced)), Tensor<dynamic>>);
  static_assert(std::same_as<decltype(mse_loss(x, zeros({4}), unreduced)), Tensor<3>>);
  expect_values(huber_loss(x + 1, x, {}), {0.5});
}

TEST(CrossEntropy, IsTheMeanNegativeLogProbabilityOfTheTargets) {
  constexpr std::int64_t classes = 10;
  for (const std::int64_t batch : {2, 602}) {
    const Values values = uniform(batch * classes, 1, -5, 5);
    const Values targets = whole_numbers(batch, 2, 0, classes - 1);
    double expected = 0;
    for (std::size_t row = 0; row < targets.size(); ++row) {
      const double* scores = &values[row * classes];
      double total = 0;
      for (std::int64_t i = 0; i < classes; ++i) total += std::exp(scores[i]);
      expected += (std::log(total) - scores[static_cast<std::size_t>(targets[row])]) / static_cast<double>(batch);
    }
    const auto logits = floats(values, {batch, classes});
    expect_near(cross_entropy(logits, ints(targets, {batch}, DType::u8)), {expected}, 1e-6);
    const auto by_position = logits.view({2, batch / 2, classes}).transpose();
    expect_near(cross_entropy(by_position, ints(targets, {2, -1})), {expected}, 1e-6);
  }
}

TEST(CrossEntropy, ExtremeAndMaskedLogitsGiveFiniteGradients) {
  const auto logits = floats({1000, 0, -inf}, {1, 3}).require_grad();
  const auto loss = cross_entropy(logits, ints({1}));
  expect_values(loss, {1000});
  expect_values(backward(loss)[logits], {1, -1, 0});
}

TEST(CrossEntropy, BadTargetsThrow) {
  const auto logits = zeros({2, 3});
  EXPECT_ERROR(IndexError, "cross_entropy", cross_entropy(logits, ints({0, 3})));
  EXPECT_ERROR(IndexError, "-1", cross_entropy(logits, ints({-1, 0})));
  EXPECT_ERROR(ShapeError, "cross_entropy", cross_entropy(logits, ints({0})));
  expect_values(cross_entropy(zeros({0, 3}), zeros<Int>({0})), {not_a_number});
}

TEST(LossExtremes, SaturatedProbabilitiesHaveFiniteLossesAndSlopes) {
  const auto p = floats({0, 0, 1, 1}, {4}, DType::f64).require_grad();
  const auto losses = binary_cross_entropy(p, floats({0, 1, 0, 1}), unreduced);
  expect_values(losses, {0, 100, 100, 0});
  expect_near(backward(sum(losses))[p], {0, -1e12, 1e12, 0}, 1e-12);
}

TEST(LossExtremes, LogitsOfAnySize) {
  for (const std::int64_t n : lengths) {
    const auto x = floats(repeated({-inf, -0x1p100, 0x1p100, inf, inf}, n)).require_grad();
    const auto losses = binary_cross_entropy_with_logits(x, floats(repeated({0, 1, 1, 1, 0}, n)), unreduced);
    expect_values(losses, repeated({0, 0x1p100, 0, 0, inf}, n));
    expect_values(backward(sum(losses))[x], repeated({0, -1, 0, 0, 1}, n));
  }
  const auto tiny = binary_cross_entropy_with_logits(floats({-40, 40}), floats({0, 1}), unreduced);
  expect_near(tiny, {std::exp(-40), std::exp(-40)}, 1e-6);
  expect_values(binary_cross_entropy_with_logits(floats({not_a_number}), floats({1})), {not_a_number});
}

TEST(LossExtremes, HalvesAreRoundedOnlyAtTheEnd) {
  const auto x = floats({512, 0, 0, 0, 0, 0, 0, 0}, {8}, DType::f16);
  expect_identical(mse_loss(x, zeros_like(x)), floats({32768}, {}, DType::f16));
}

TEST(LossExtremes, IgnoredTargetsCountForNothing) {
  const auto logits = floats({-inf, 0, 0, 0}, {2, 2}).require_grad();
  const auto loss = cross_entropy(logits, ints({255, 1}, {2}, DType::u8), {.ignore_index = 255});
  expect_near(loss, {std::log(2)}, equal_logits_tolerance);
  expect_values(backward(loss)[logits], {0, 0, 0.5, -0.5});

  const auto of_nothing = cross_entropy(logits, ints({-100, -100}));
  expect_values(of_nothing, {not_a_number});
  expect_all(backward(of_nothing)[logits], 0);
}

TEST(LossExtremes, AnIgnoredRowMayHoldAnything) {
  for (const double garbage : {-inf, inf, not_a_number}) {
    const auto logits = floats({0, 0, garbage, garbage}, {2, 2}).require_grad();
    const auto targets = ints({0, -100});
    expect_near(backward(cross_entropy(logits, targets))[logits], {-0.5, 0.5, 0, 0}, equal_logits_tolerance);

    const auto weight = ones({2}).require_grad();
    const auto loss = cross_entropy(logits, targets, {.weight = weight, .label_smoothing = 0.5}, Reduction::sum);
    expect_near(loss, {std::log(2)}, equal_logits_tolerance);
    const Gradients gradients = backward(loss, {.differentiable = true});
    // Subtracting a target from a probability of 0.5 leaves 0.25, which doubles the relative error.
    expect_near(gradients[logits], {-0.25, 0.25, 0, 0}, 2 * equal_logits_tolerance);
    expect_near(gradients[weight], {0.75 * std::log(2), 0.25 * std::log(2)}, equal_logits_tolerance);
    expect_near(backward(gradients[logits].slice(0, 0))[logits], {0.25, -0.25, 0, 0}, 2 * equal_logits_tolerance);
  }
}

TEST(LossExtremes, AFactorOfZeroLeavesItsTermOut) {
  const auto logits = floats({0, 0, -inf, not_a_number, 0, -inf}, {2, 3}).require_grad();
  const auto check = [&](const auto& loss, double share) {
    expect_near(loss, {share * std::log(2)}, equal_logits_tolerance);
    expect_near(backward(loss)[logits], {-0.5 * share, 0.5 * share, 0, 0, 0, 0}, equal_logits_tolerance);
  };
  const auto weight = floats({1, 1, 0});
  check(cross_entropy(logits, floats({1, 0, 0, 0, 0, 0}, {2, 3})), 0.5);
  check(cross_entropy(logits, floats({0.5, 0, 0.5, 0, 0, 1}, {2, 3}), {.weight = weight}), 0.25);
  check(cross_entropy(logits, ints({0, 2}), {.weight = weight}), 1);
  expect_near(cross_entropy(logits.narrow(0, 0, 1), ints({0}), {.weight = weight, .label_smoothing = 0.75}),
              {0.75 * std::log(2)}, equal_logits_tolerance);

  const auto x = floats({0, inf, not_a_number, 0}).require_grad();
  const auto loss =
      binary_cross_entropy_with_logits(x, floats({1, 0, 0, not_a_number}), {.weight = floats({4, 0, 0, 0})});
  expect_near(loss, {std::log(2)}, equal_logits_tolerance);
  expect_values(backward(loss)[x], {-0.5, 0, 0, 0});
}

TEST(LossExtremes, AMeanSquareHoldsWhereASquareOverflows) {
  for (const auto& [dtype, root] : {std::pair(DType::f32, 0x1p63), {DType::bf16, 0x1p63}, {DType::f64, 0x1p511}}) {
    const auto x = floats({2 * root, 0, 0, 0}, {4}, dtype).require_grad();
    const auto loss = mse_loss(x, zeros_like(x));
    expect_values(loss, {root * root});
    expect_values(backward(loss)[x], {root, 0, 0, 0});
    expect_values(mse_loss(x * 2, zeros_like(x)), {inf});
  }
}

TEST(LossExtremes, AMeanHoldsWhereTheSumOverflows) {
  expect_values(mse_loss(full({8}, 0x1p63), zeros({8})), {0x1p126});
  const auto logits = floats(repeated({0, -0x1p127}, 4), {4, 2}).require_grad();
  const auto loss = cross_entropy(logits, ints({1, 1, -100, -100}));
  expect_values(loss, {0x1p127});
  expect_values(backward(loss)[logits], {0.5, -0.5, 0.5, -0.5, 0, 0, 0, 0});
}

TEST(LossCosts, PlainCrossEntropyAddsFewKernelsToLogSoftmax) {
  const auto logits = floats(uniform(1280, 1), {128, 10});
  const auto targets = ints(whole_numbers(128, 2, 0, 9));
  const Meter alone;
  log_softmax(logits, 1).eval();
  const std::int64_t needed = alone.kernels();
  const Meter whole;
  cross_entropy(logits, targets).eval();
  EXPECT_LE(whole.kernels(), needed + (on_cpu() ? 6 : 8));
}

TEST(LossArguments, BadOnesThrow) {
  const auto x = zeros({2, 3});
  const auto classes = ints({0, 2});
  EXPECT_ERROR(ShapeError, "mse_loss: targets [2] for input [2, 1]", mse_loss(zeros({2, 1}), zeros({2})));
  EXPECT_ERROR(ValueError, "mse_loss: the reduction must be", mse_loss(x, x, Reduction::max));
  EXPECT_ERROR(ValueError, "huber_loss: delta is 0", huber_loss(x, x, {.delta = 0}));
  EXPECT_ERROR(ValueError, "binary_cross_entropy: the probabilities range from -1", binary_cross_entropy(x - 1, x));
  EXPECT_ERROR(ValueError, "binary_cross_entropy: the targets hold NaN", binary_cross_entropy(x, x / x));
  EXPECT_ERROR(ShapeError, "binary_cross_entropy_with_logits: weights [2]",
               binary_cross_entropy_with_logits(x, x, {.pos_weight = ones({2})}));
  EXPECT_ERROR(TypeError, "cross_entropy: the weights are i64", cross_entropy(x, classes, {.weight = ones<Int>({3})}));
  EXPECT_ERROR(ShapeError, "cross_entropy: weight [2]", cross_entropy(x, classes, {.weight = ones({2})}));
  EXPECT_ERROR(ShapeError, "cross_entropy: logits [2, 3] and targets [2]", cross_entropy(x, floats({0, 1})));
  EXPECT_ERROR(ValueError, "cross_entropy: label_smoothing is 2", cross_entropy(x, classes, {.label_smoothing = 2}));
  EXPECT_ERROR(ValueError, "cross_entropy: ignore_index is 0", cross_entropy(x, x, {.ignore_index = 0}));
  EXPECT_ERROR(IndexError, "cross_entropy: index 3", cross_entropy(x, ints({-100, 3})));
  EXPECT_ERROR(IndexError, "cross_entropy: index -1", cross_entropy(x, ints({-100, -1})));
}

TEST(Losses, AnIgnoredTargetDoesNotSpoilTheGradientOfTheWeights) {
  const Tensor<dynamic> weight = floats({1, 1}).require_grad();
  const Tensor<0> loss =
      cross_entropy(floats({-inf, 0, 0, 0}, {2, 2}), ints({-100, 1}), {.weight = weight}, Reduction::sum);
  expect_near(backward(loss)[weight], {0, std::log(2)}, equal_logits_tolerance);
}

}  // namespace
}  // namespace kiln::test
