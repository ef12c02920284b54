// What libtorch cannot show of `ctc_loss`: its true gradient, extreme inputs, threads and errors.
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/check_gradients.h"
#include "kiln/checkpoint.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/losses.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// The loss of one sequence that uses all of its frames and labels.
Tensor<0> ctc_of_one(const Tensor<dynamic>& log_probs, const Values& labels, const CtcLossOptions& options = {}) {
  const auto count = std::ssize(labels);
  return ctc_loss(log_probs, ints(labels, {count}), scalar(log_probs.dim(0)), scalar(count), options, Reduction::sum);
}

/// The loss by its definition, from every path through the frames, and its gradient.
struct EnumeratedCtc {
  EnumeratedCtc(const Values& log_probs, std::size_t classes, const Values& labels, std::size_t blank)
      : gradient(log_probs.size()) {
    const std::size_t frames = log_probs.size() / classes;
    double total = 0;
    for (std::size_t code = 0; code < static_cast<std::size_t>(std::pow(classes, frames)); ++code) {
      std::vector<std::size_t> path;
      Values spelled;
      double sum = 0;
      for (std::size_t frame = 0, rest = code, last = blank; frame < frames; ++frame, rest /= classes) {
        const std::size_t emitted = rest % classes;
        if (emitted != blank && emitted != last) spelled.push_back(static_cast<double>(emitted));
        last = emitted;
        path.push_back(frame * classes + emitted);
        sum += log_probs[path.back()];
      }
      if (spelled != labels) continue;
      total += std::exp(sum);
      for (const std::size_t position : path) gradient[position] -= std::exp(sum);
    }
    loss = -std::log(total);
    for (double& each : gradient) each = total > 0 ? each / total : 0;
  }

  double loss;
  Values gradient;
};

TEST(CtcLoss, SumsOverEveryAlignment) {
  const std::vector<Values> targets = {{}, {2}, {0, 2}, {2, 2}, {0, 0, 2}, {2, 0, 2, 0}, {0, 0, 0}, {0, 2, 2, 0, 2}};
  for (std::int64_t frames = 0; frames <= 5; ++frames) {
    for (const Values& labels : targets) {
      // They are not normalized, and some classes are ruled out.
      Values values = uniform(frames * 3, labels.size(), -4, 1);
      for (std::size_t i = 4 + labels.size(); i < values.size(); i += 7) values[i] = -inf;
      const EnumeratedCtc expected(values, 3, labels, 1);
      const Tensor<dynamic> x = floats(values, {frames, 3}, DType::f64).require_grad();
      const Tensor<0> loss = ctc_of_one(x, labels, {.blank = 1});
      expect_identical(ctc_of_one(x.detach(), labels, {.blank = 1}), loss);
      expect_near(loss, {expected.loss}, 1e-13);
      expect_near(backward(loss)[x], expected.gradient, 1e-13);
    }
  }
}

TEST(CtcLoss, HasTheTrueGradientAndRefusesASecond) {
  const Tensor<dynamic> x = floats(uniform(6 * 2 * 4, 1), {6, 2, 4}).require_grad();
  const auto loss = [](const Tensor<dynamic>& y) {
    return ctc_loss(y, ints({1, 1, 3, 2}), ints({6, 4}), ints({3, 1}));
  };
  check_gradients(loss, x);
  expect_identical(backward(checkpoint(loss, x))[x], backward(loss(x))[x]);
  const Tensor<dynamic> gradient = backward(loss(x), {.differentiable = true})[x];
  EXPECT_ERROR(GradientError, "ctc_loss: its gradient cannot be differentiated again", backward(sum(square(gradient))));
}

// With equal probabilities the loss counts the alignments: (frames + labels) choose (2 labels), if no label repeats.
TEST(CtcLoss, IsAccurateForALongInput) {
  constexpr double frames = 3000;
  constexpr double labels = 60;
  const double count =
      std::lgamma(frames + labels + 1) - std::lgamma(2 * labels + 1) - std::lgamma(frames - labels + 1);
  const Tensor<dynamic> x = full({3000, 3}, -50.0).require_grad();
  const Tensor<0> loss = ctc_of_one(x, repeated({1, 2}, 30));
  expect_near(loss, {50 * frames - count}, f32_epsilon);
  expect_near(sum(backward(loss)[x], 1), Values(3000, -1), 4 * f32_epsilon);
}

TEST(CtcLoss, KeepsTheDigitsOfAnUnlikelyAlignment) {
  const Tensor<dynamic> x = floats({-60, 0, 0, -1e30}, {2, 2}).require_grad();
  const Tensor<dynamic> y = floats({-60, 0, -inf, 0}, {2, 2}).require_grad();
  expect_values(backward(ctc_of_one(x, {1}))[x], {0, -1, -1, 0});
  const Tensor<0> loss = ctc_of_one(y, {1});
  expect_near(loss, {-std::exp(-60)}, f32_epsilon);
  expect_near(backward(loss)[y], {-std::exp(-60), -1, 0, -1}, f32_epsilon);
}

TEST(CtcLoss, IgnoresWhatNoAlignmentReads) {
  const double no = not_a_number;
  for (const DType dtype : float_dtypes) {
    const Tensor<dynamic> x =
        floats({no, -1, no, -2, no, no, no, -4, no, no, inf, no}, {4, 1, 3}, dtype).require_grad();
    const Tensor<dynamic> losses = ctc_loss(x, ints({1, 1, -7, 99}, {1, 4}), ints({3}), ints({2}), unreduced);
    expect_type(losses, dtype, {1});
    expect_values(losses, {7});
    expect_values(backward(sum(losses))[x], {0, -1, 0, -1, 0, 0, 0, -1, 0, 0, 0, 0});
  }
}

TEST(CtcLoss, KeepsABadSequenceFromTheOthers) {
  // The second has no room for a blank between its labels, and the third has a NaN.
  const Tensor<dynamic> x = floats({-inf, -1, 0, 0, not_a_number, 0, -2, -inf, 0, 0, 0, 0}, {2, 3, 2}).require_grad();
  const auto losses = [&](bool zero_infinity) {
    return ctc_loss(x, ints({1, 1, 1, 1}), ints({2, 2, 2}), ints({1, 2, 1}), {.zero_infinity = zero_infinity},
                    unreduced);
  };
  expect_values(losses(false), {3, inf, not_a_number});
  expect_values(losses(true), {3, 0, not_a_number});
  for (const bool zero_infinity : {false, true}) {
    expect_values(backward(losses(zero_infinity), floats({1, 1, 0}))[x], {0, -1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 0});
  }
  EXPECT_TRUE(std::isnan(sum(backward(sum(losses(true)))[x]).item<double>()));
}

TEST(CtcLoss, DividesEachLossByItsLengthForTheMean) {
  const Tensor<3> x = -ones({2, 2, 3});
  const Tensor<2, Int> targets = {{1, 2}, {0, 0}};
  const Tensor<1, Int> frames = {2, 2};
  const Tensor<1, Int> labels = Tensor<1, Int>{2, 0}.to(DType::u8).to(Device::cpu());
  static_assert(std::same_as<decltype(ctc_loss(x, targets, frames, labels, unreduced)), Tensor<1>>);
  expect_values(ctc_loss(x, targets, frames, labels), {1.5});
  expect_values(ctc_loss(x, targets, frames, labels, Reduction::sum), {4});
  expect_tensor(ctc_loss(x.slice(Range{}, 0), targets.slice(0), scalar(1), scalar(1), unreduced), {}, {1});
  const Tensor<1, Int> none = zeros<Int>({0});
  const Tensor<3> empty = zeros({2, 0, 3}).require_grad();
  expect_values(ctc_loss(empty, none, none, none), {not_a_number});
  expect_type(backward(ctc_loss(empty, none, none, none, Reduction::sum))[empty], DType::f32, {2, 0, 3});
}

TEST(CtcLoss, GivesTheSameBitsOnAnyNumberOfThreads) {
  const Tensor<dynamic> x = floats(uniform(40 * 9 * 6, 1, -5, 0), {40, 9, 6}, DType::f64).require_grad();
  const auto gradient_on = [&](int threads) {
    const ThreadCount count(threads);
    const Tensor<0> loss = ctc_loss(x, ints(whole_numbers(90, 2, 1, 5), {9, 10}), ints(whole_numbers(9, 3, 20, 40)),
                                    ints(whole_numbers(9, 4, 0, 10)));
    return backward(square(loss))[x];
  };
  expect_identical(gradient_on(3), gradient_on(1));
}

TEST(CtcLoss, NamesWhatDoesNotFit) {
  const Tensor<3> x = zeros({5, 2, 4});
  const auto padded = ints({1, 2, 3, 3}, {2, 2});
  const auto two = ints({2, 2});
  EXPECT_ERROR(ValueError, "ctc_loss: input_lengths[1] is 6, but must be from 0 to 5",
               ctc_loss(x, padded, ints({5, 6}), two));
  EXPECT_ERROR(ValueError, "ctc_loss: target_lengths[0] is 3, but must be from 0 to 2",
               ctc_loss(x, padded, two, ints({3, 1})));
  EXPECT_ERROR(ValueError, "ctc_loss: target_lengths[0] is -1", ctc_loss(x, padded, two, ints({-1, 1})));
  EXPECT_ERROR(ShapeError, "ctc_loss: input_lengths [1] for log_probs [5, 2, 4]", ctc_loss(x, padded, ints({5}), two));
  EXPECT_ERROR(ShapeError, "ctc_loss: targets [4, 1] for log_probs [5, 2, 4]",
               ctc_loss(x, padded.reshape({4, 1}), two, two));
  EXPECT_ERROR(ShapeError, "add up to 4, but the concatenated targets have 3 labels",
               ctc_loss(x, ints({1, 2, 3}), two, two));
  EXPECT_ERROR(IndexError, "ctc_loss: label 1 of target 0 is 4, but there are 4 classes",
               ctc_loss(x, padded * 2, two, two));
  EXPECT_ERROR(IndexError, "ctc_loss: label 0 of target 0 is -1", ctc_loss(x, -padded, two, two));
  EXPECT_ERROR(ValueError, "ctc_loss: label 0 of target 1 is 3, which is the blank",
               ctc_loss(x, padded, two, two, {.blank = 3}));
  EXPECT_ERROR(IndexError, "ctc_loss: the blank is 4, but there are 4 classes",
               ctc_loss(x, padded, two, two, {.blank = 4}));
  EXPECT_ERROR(ValueError, "ctc_loss: the reduction must be", ctc_loss(x, padded, two, two, Reduction::max));
}

}  // namespace
}  // namespace kiln::test
