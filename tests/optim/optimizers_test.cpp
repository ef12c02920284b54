// Sgd and AdamW against scalar versions of PyTorch's formulas.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <functional>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

/// Takes step number `step`, from 1, for one weight. `first` and `second` are its state, which starts at zero.
using ScalarStep = std::function<void(int step, double gradient, double& weight, double& first, double& second)>;

ScalarStep scalar_sgd(const SgdOptions& options) {
  return [options](int step, double gradient, double& weight, double& velocity, double& /*second*/) {
    gradient += options.weight_decay * weight;
    velocity = step == 1 ? gradient : options.momentum * velocity + gradient;
    weight -= options.learning_rate * (options.nesterov ? gradient + options.momentum * velocity : velocity);
  };
}

ScalarStep scalar_adamw(const AdamWOptions& options) {
  return [options](int step, double gradient, double& weight, double& first, double& second) {
    weight *= 1 - options.learning_rate * options.weight_decay;
    first = options.beta1 * first + (1 - options.beta1) * gradient;
    second = options.beta2 * second + (1 - options.beta2) * gradient * gradient;
    const double denominator = std::sqrt(second) / std::sqrt(1 - std::pow(options.beta2, step)) + options.epsilon;
    weight -= options.learning_rate / (1 - std::pow(options.beta1, step)) * first / denominator;
  };
}

/// Steps with random gradients. Now and then a loss does not reach the leaf, which must leave its state alone.
template <class Method, class Options>
void expect_follows(const Options& options, const ScalarStep& scalar_step) {
  for (const std::int64_t n : {std::int64_t{7}, deferred_length}) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      Values weights = uniform(n, 1);
      Values first(weights.size());
      Values second(weights.size());
      Values bounds(weights.size());
      const double epsilon = dtype == DType::f32 ? f32_epsilon : f64_epsilon;
      const auto w = floats(weights, {n}, dtype).require_grad();
      const auto other = scalar(1.0).require_grad();
      Method optimizer({other, w}, options);
      for (int step = 1; step <= 6; ++step) {
        const Values gradient = uniform(n, static_cast<std::uint64_t>(step) + 1);
        optimizer.step(backward(sum(w * floats(gradient, {n}, dtype))));
        if (step % 2 == 0) optimizer.step(backward(other * 2));
        for (std::size_t i = 0; i < weights.size(); ++i) {
          // A step rounds the weight up to three times. Its update takes about eight roundings, of terms that are up to
          // a few times the learning rate and may cancel.
          bounds[i] += epsilon * (1.5 * std::abs(weights[i]) + 8 * options.learning_rate);
          scalar_step(step, gradient[i], weights[i], first[i], second[i]);
        }
      }
      expect_within(w, weights, bounds);
    }
  }
}

TEST(Optimizers, SgdFollowsPyTorch) {
  for (const SgdOptions& options : {SgdOptions{},
                                    {.learning_rate = 0.1, .weight_decay = 0.2},
                                    {.learning_rate = 0.1, .momentum = 0.9},
                                    {.learning_rate = 0.1, .momentum = 0.8, .weight_decay = 0.1, .nesterov = true}}) {
    expect_follows<Sgd>(options, scalar_sgd(options));
  }
}

TEST(Optimizers, AdamWFollowsPyTorch) {
  for (const AdamWOptions& options :
       {AdamWOptions{},
        {.learning_rate = 0.1, .beta1 = 0, .weight_decay = 0},
        {.learning_rate = 0.05, .beta1 = 0.5, .beta2 = 0.7, .epsilon = 0.1, .weight_decay = 0.3}}) {
    expect_follows<AdamW>(options, scalar_adamw(options));
  }
}

TEST(Optimizers, HalfPrecisionLeavesKeepTheirStateInFloat32) {
  const auto w = ones({2}, {.dtype = DType::f16}).require_grad();
  AdamW optimizer({w}, {.learning_rate = 0.25, .weight_decay = 0});
  optimizer.step(backward(sum(w * floats({0x1p-13, 0}, {2}, DType::f16))));
  expect_identical(w, floats({0.75, 1}, {2}, DType::f16));
}

TEST(Optimizers, AStepIsAWriteThatViewsSeeAndEarlierResultsDoNot) {
  const auto w = ones({deferred_length}).require_grad();
  const auto view = w.flip(0);
  const auto earlier = w * 1;
  const Gradients gradients = backward(sum(w * w));
  Sgd optimizer({w}, {.learning_rate = 0.25, .momentum = 0.5});
  optimizer.step(gradients);
  optimizer.set_learning_rate(1);
  optimizer.step(gradients);
  EXPECT_EQ(optimizer.learning_rate(), 1);
  expect_all(view, -2.5);
  expect_all(earlier, 1);
  expect_all(gradients[w], 2);
}

TEST(Optimizers, TrainingCopiesNothingAndHoldsConstantMemory) {
  const auto x = floats(uniform(64 * 80, 1), {64, 80});
  const auto w = zeros({50, 80}).require_grad();
  const auto targets = arange(64) % 50;
  AdamW optimizer({w}, {.learning_rate = 0.05});
  const auto train = [&](int steps) {
    for (int step = 0; step < steps; ++step) optimizer.step(backward(cross_entropy(linear(x, w), targets)));
  };
  train(3);
  const Meter meter;
  train(40);
  EXPECT_EQ(meter.bytes_copied(), 0);
  EXPECT_EQ(meter.live_bytes(), 0);
  expect_identical(argmax(linear(x, w), 1), targets);
}

TEST(Optimizers, RefuseWhatIsNotALeaf) {
  const auto w = ones({2, 2}).require_grad();
  for (const auto& other : {w.transpose(), w.to(DType::f64), w * 1, w.detach()}) {
    EXPECT_ERROR(GradientError, "leaf", Sgd({w, other}));
    EXPECT_ERROR(GradientError, "leaf", AdamW({other}));
  }
  EXPECT_ERROR(ValueError, "AdamW", AdamW({w, w}));
}

TEST(Optimizers, RefuseToStepAfterALeafsHandleWasRebound) {
  using Rebind = Tensor<1> (*)(const Tensor<1>&);
  for (const Rebind rebind : std::initializer_list<Rebind>{
           [](const Tensor<1>& w) { return (w - 1).detach().require_grad(); },
           [](const Tensor<1>& w) { return w.to(w.device()); }, [](const Tensor<1>& w) { return w * 0.5; }}) {
    const auto bias = ones({2}).require_grad();
    auto w = ones({2}).require_grad();
    Sgd optimizer({bias, w}, {.learning_rate = 1});
    // None of these is a way to use the leaf again.
    Sgd copy = optimizer;
    AdamW another({w});
    const auto old_loss = sum(w * w.flip(0));
    const Gradients old_gradients = backward(old_loss, {.keep_graph = true});
    {
      const NoGrad scope;
      w = rebind(w);
    }
    const Gradients gradients = backward(sum(w * bias));
    EXPECT_ERROR(GradientError, "Sgd::step: leaf 1 of the list, [2], has no gradient", optimizer.step(gradients));
    EXPECT_ERROR(GradientError, "w.assign", copy.step(gradients));
    EXPECT_ERROR(GradientError, "AdamW::step: leaf 0", another.step(gradients));
    expect_all(bias, 1);
    optimizer.step(old_gradients);
    EXPECT_EQ(optimizer.state().at("0.step").item<int>(), 0);
  }
}

TEST(Optimizers, SkipALeafThatIsHeldOnlyThroughATrackedView) {
  auto w = ones({2}).require_grad();
  Sgd optimizer({w}, {.learning_rate = 1});
  w = w.flip(0);
  optimizer.step(Gradients());
  optimizer.step(backward(sum(w)));
  expect_all(w, 0);
  {
    const NoGrad scope;
    w = w.flip(0);
  }
  EXPECT_ERROR(GradientError, "only the optimizer", optimizer.step(Gradients()));
}

TEST(Optimizers, RefuseSettingsOutOfRange) {
  const auto w = ones({2}).require_grad();
  EXPECT_ERROR(ValueError, "-1", Sgd({w}, {.learning_rate = -1}));
  EXPECT_ERROR(ValueError, "momentum", Sgd({w}, {.momentum = -0.5}));
  EXPECT_ERROR(ValueError, "momentum", Sgd({w}, {.nesterov = true}));
  EXPECT_ERROR(ValueError, "beta1", AdamW({w}, {.beta1 = 1}));
  EXPECT_ERROR(ValueError, "beta2", AdamW({w}, {.beta2 = not_a_number}));
  EXPECT_ERROR(ValueError, "epsilon", AdamW({w}, {.epsilon = -1}));
  EXPECT_ERROR(ValueError, "decay", AdamW({w}, {.weight_decay = -1}));
  EXPECT_ERROR(ValueError, "inf", AdamW({w}).set_learning_rate(inf));
}

}  // namespace
}  // namespace kiln::test
