// Optimizers that a user derives from OptimizerWith.
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

struct ScriptedOptions {
  double learning_rate = 1;
  const char* buffer = "total";
};

/// Runs the rule that it is given. It keeps a buffer like the weights, and an integer of rank 0.
class ScriptedOptimizer final : public OptimizerWith<ScriptedOptions> {
 public:
  using Rule = std::function<AnyTensor(ParameterStep&, const ScriptedOptions&)>;

  ScriptedOptimizer(const ParameterList& parameters, Rule rule, const ScriptedOptions& options = {})
      : OptimizerWith("Scripted", parameters, options), rule_(std::move(rule)) {}

 private:
  ParameterState initial_state(const AnyTensor& weights, const ScriptedOptions& options) const override {
    return {{options.buffer, zeros_like(weights)}, {"counts", scalar(100)}};
  }
  AnyTensor update(ParameterStep& step, const ScriptedOptions& options) const override { return rule_(step, options); }

  Rule rule_;
};

AnyTensor rule_in_place(ParameterStep& step, const ScriptedOptions& options) {
  step.gradient *= 2;
  step.state.at("total") += step.gradient;
  step.state.at("counts") += step.count;
  step.weights -= step.state.at("total") * options.learning_rate;
  return step.weights;
}

TEST(CustomOptimizer, GetsNamesGroupsStateAndMasterWeights) {
  const auto w = ones({2}, {.dtype = DType::bf16}).require_grad();
  const Gradients gradients = backward(sum(w));
  const auto make = [&] {
    ScriptedOptimizer optimizer(NamedTensors{{"w", w}}, [](ParameterStep& step, const ScriptedOptions& options) {
      EXPECT_EQ(step.name, "w");
      return rule_in_place(step, options);
    });
    optimizer.set_group({w}, [](auto& group) { group.rate_scale = 0x1p-14; });
    return optimizer;
  };
  ScriptedOptimizer first = make();
  first.step(gradients);
  ScriptedOptimizer second = make();
  second.set_state(first.state());
  second.step(gradients);
  expect_all(second.state().at("w.master_weights"), 1 - (2 + 4) * 0x1p-14);
  expect_all(second.state().at("w.counts"), 103);
  expect_all(w, 1);
}

TEST(CustomOptimizer, ARuleThatThrowsAfterItsWritesHasChangedNothing) {
  for (const std::int64_t n : {std::int64_t{3}, deferred_length}) {
    const auto w = ones({n}).require_grad();
    const Gradients gradients = backward(sum(w));
    ScriptedOptimizer optimizer({w}, [](ParameterStep& step, const ScriptedOptions& options) {
      const AnyTensor weights = rule_in_place(step, options).eval();
      if (step.count == 2) throw std::runtime_error("halfway");
      return weights;
    });
    optimizer.step(gradients);
    EXPECT_ERROR(std::runtime_error, "halfway", optimizer.step(gradients));
    expect_all(w, -1);
    expect_all(gradients[w], 1);
    expect_all(optimizer.state().at("0.total"), 2);
    expect_all(optimizer.state().at("0.step"), 1);
  }
}

TEST(CustomOptimizer, ABufferThatTheWeightsDoNotReadHoldsNoOldGradients) {
  const auto w = ones({deferred_length}).require_grad();
  ScriptedOptimizer optimizer({w}, [](ParameterStep& step, const ScriptedOptions& /*options*/) {
    step.state.at("total") += step.gradient;
    return step.weights - 1;
  });
  optimizer.step(backward(sum(square(w))));
  const Meter meter;
  for (int step = 0; step < 3; ++step) optimizer.step(backward(sum(square(w))));
  EXPECT_EQ(meter.live_bytes(), 0);
  expect_all(optimizer.state().at("0.total"), 2 + 0 - 2 - 4);
}

TEST(CustomOptimizer, MistakesOfTheRuleAreNamed) {
  const auto w = ones({2}).require_grad();
  const auto step_with = [&](const std::string& buffer, const AnyTensor& value, const AnyTensor& weights,
                             const ScriptedOptions& settings = {}) {
    const auto rule = [&](ParameterStep& step, const ScriptedOptions& /*options*/) {
      step.state[buffer] = value;
      return weights;
    };
    ScriptedOptimizer(NamedTensors{{"w", w}}, rule, settings).step(backward(sum(w)));
  };
  const AnyTensor two = zeros({2});
  EXPECT_ERROR(ShapeError, R"(Scripted::update: the new weights of "w" must be [2], not [1])",
               step_with("total", two, zeros({1})));
  EXPECT_ERROR(TypeError, R"(the new total of "w" must be f32, not f16)", step_with("total", two.to(DType::f16), two));
  EXPECT_ERROR(ValueError, "must have a value", step_with("total", {}, two));
  EXPECT_ERROR(ValueError, R"("totl" is not among)", step_with("totl", two, two));
  EXPECT_ERROR(ValueError, R"("extra" is not among)", step_with("extra", two, two));
  const auto erasing = [](ParameterStep& step, const ScriptedOptions& /*options*/) {
    step.state.erase("counts");
    return step.weights;
  };
  EXPECT_ERROR(ValueError, R"(the new counts of "0" must have a value)",
               ScriptedOptimizer({w}, erasing).step(backward(sum(w))));
  EXPECT_ERROR(ValueError, R"("step" cannot name)", step_with("step", two, two, {.buffer = "step"}));
  EXPECT_ERROR(ValueError, R"("a.b" cannot name)", step_with("a.b", two, two, {.buffer = "a.b"}));
  expect_all(w, 1);
}

}  // namespace
}  // namespace kiln::test
