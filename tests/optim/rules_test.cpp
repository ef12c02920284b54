// The rule of each optimizer: its values, and what its step costs.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

using MakeOptimizer = std::function<std::unique_ptr<Optimizer>(const AnyTensor& leaf)>;

template <class Method, class Options>
MakeOptimizer maker(const Options& options) {
  return [options](const AnyTensor& leaf) { return std::make_unique<Method>(std::vector{leaf}, options); };
}

double starting_weight(int i) { return std::sin(i + 1); }
double scripted_gradient(int step, int i) { return std::cos(1 + 3 * step + i * i) / (1 + step * step); }

/// Four steps of six weights. The leaf's buffers must be those named.
void expect_after_four_steps(const MakeOptimizer& make, const Values& expected, const std::vector<std::string>& buffers,
                             const Shape& shape = {2, 3}, Where where = Where::current()) {
  for (const DType dtype : {DType::f64, DType::f32}) {
    Values values;
    for (int i = 0; i < 6; ++i) values.push_back(starting_weight(i));
    const auto w = floats(values, shape, dtype).require_grad();
    const std::unique_ptr<Optimizer> optimizer = make(w);
    for (int step = 0; step < 4; ++step) {
      values.clear();
      for (int i = 0; i < 6; ++i) values.push_back(scripted_gradient(step, i));
      optimizer->step(backward(sum(w * floats(values, shape, dtype))));
    }
    // The expected values have 13 digits. In f32 each step rounds weights of up to 1 a few times.
    expect_within(w, expected, Values(6, dtype == DType::f64 ? 1e-12 : 12 * f32_epsilon), where);
    const auto state = optimizer->state();
    EXPECT_EQ(state.size(), buffers.size() + 2);
    for (const std::string& name : buffers) expect_type(state.at("0." + name), dtype, shape, where);
  }
}

// The values in this file are those of torch.optim 2.10 in f64.
TEST(OptimizerRules, AdamAndAmsgradGivePyTorchsValues) {
  expect_after_four_steps(
      maker<Adam>(AdamOptions{}),
      {0.8398323560952, 0.9113205821309, 0.1389729993307, -0.7550740730083, -0.9574634840984, -0.2810910968343},
      {"exp_avg", "exp_avg_sq"});
  expect_after_four_steps(
      maker<Adam>(AdamOptions{
          .learning_rate = 0.1, .beta1 = 0.5, .beta2 = 0.6, .epsilon = 0.01, .weight_decay = 0.2, .amsgrad = true}),
      {0.6533428437132, 0.840632081013, -0.00200716707936, -0.5931207325803, -0.7188099293477, -0.3417500163401},
      {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"});
  expect_after_four_steps(
      maker<AdamW>(AdamWOptions{
          .learning_rate = 0.1, .beta1 = 0.5, .beta2 = 0.6, .epsilon = 0.01, .weight_decay = 0.2, .amsgrad = true}),
      {0.677934227567, 0.9600689906373, 0.002763778698908, -0.5933328133685, -0.7996671242086, -0.3586641319946},
      {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"});
}

TEST(OptimizerRules, RMSpropGivesPyTorchsValues) {
  expect_after_four_steps(
      maker<RMSprop>(RMSpropOptions{}),
      {0.7829871592722, 0.9834575263053, 0.06104147520298, -0.6949447515713, -0.9067149624088, -0.3392704656128},
      {"square_avg"});
  expect_after_four_steps(
      maker<RMSprop>(RMSpropOptions{
          .learning_rate = 0.1, .alpha = 0.7, .epsilon = 0.01, .weight_decay = 0.2, .momentum = 0.5, .centered = true}),
      {0.409543577986, 0.7631036034653, -0.1129048459654, -0.3794041215757, -0.4033615001513, -0.4274079661667},
      {"grad_avg", "momentum_buffer", "square_avg"});
}

TEST(OptimizerRules, CenteredRMSpropStaysFiniteForASteadyGradient) {
  const auto w = zeros({64}).require_grad();
  const Gradients gradients = backward(sum(w * floats(uniform(64, 1))));
  RMSprop optimizer({w}, {.alpha = 0.3, .centered = true});
  for (int step = 0; step < 40; ++step) optimizer.step(gradients);
  EXPECT_TRUE(all(is_finite(w)).item<bool>());
}

TEST(OptimizerRules, AdagradGivesPyTorchsValues) {
  expect_after_four_steps(
      maker<Adagrad>(AdagradOptions{}),
      {0.835605922458, 0.9167218416862, 0.1331076321101, -0.7506014508497, -0.9536847785291, -0.2854171324745},
      {"sum"});
  expect_after_four_steps(
      maker<Adagrad>(AdagradOptions{.learning_rate = 0.1,
                                    .learning_rate_decay = 0.3,
                                    .weight_decay = 0.2,
                                    .initial_accumulator_value = 0.5,
                                    .epsilon = 0.01}),
      {0.7629773519788, 0.8871331832726, 0.1023424329415, -0.6781492149525, -0.8801637087439, -0.3084904895421},
      {"sum"});
}

// Algorithm 2 of "Symbolic Discovery of Optimization Algorithms".
TEST(OptimizerRules, LionFollowsItsPaper) {
  for (const LionOptions& options :
       {LionOptions{}, {.learning_rate = 0.1, .beta1 = 0.4, .beta2 = 0.7, .weight_decay = 0.3}}) {
    Values expected;
    for (int i = 0; i < 6; ++i) {
      double weight = starting_weight(i);
      double momentum = 0;
      for (int step = 0; step < 4; ++step) {
        const double gradient = scripted_gradient(step, i);
        const double mixed = options.beta1 * momentum + (1 - options.beta1) * gradient;
        weight -= options.learning_rate * (std::copysign(1, mixed) + options.weight_decay * weight);
        momentum = options.beta2 * momentum + (1 - options.beta2) * gradient;
      }
      expected.push_back(weight);
    }
    expect_after_four_steps(maker<Lion>(options), expected, {"exp_avg"});
  }
}

// For these values, PyTorch's conversion of the momentum to bf16 was taken out.
TEST(OptimizerRules, MuonGivesPyTorchsValues) {
  expect_after_four_steps(
      maker<Muon>(MuonOptions{}),
      {0.8402893010491, 0.9104665328658, 0.1397342881573, -0.7540701921284, -0.958523203568, -0.2806663343854},
      {"momentum_buffer"});
  expect_after_four_steps(
      maker<Muon>(MuonOptions{.learning_rate = 0.1}),
      {0.6588605532199, 0.9590993538564, 0.03256753280192, -0.612882385504, -1.063379274522, -0.3679898432375},
      {"momentum_buffer"}, {3, 2});
  expect_after_four_steps(
      maker<Muon>(MuonOptions{.learning_rate = 0.1,
                              .weight_decay = 0.2,
                              .momentum = 0.5,
                              .nesterov = false,
                              .ns_coefficients = {2, -1.5, 0.5},
                              .ns_steps = 3,
                              .match_rms_adamw = true}),
      {0.7711360646023, 0.8919272099871, 0.05894863339587, -0.6475068510879, -0.9161398851637, -0.2887591525703},
      {"momentum_buffer"});
}

TEST(OptimizerRules, MuonWithAdamWIsThoseTwoOnTheirOwnLeaves) {
  const auto leaves = [] {
    return NamedTensors{{"hidden", floats(uniform(70 * 90, 1), {70, 90}).require_grad()},
                        {"table", floats(uniform(12, 2), {4, 3}).require_grad()},
                        {"filters", floats(uniform(12, 3), {2, 2, 3}).require_grad()}};
  };
  const NamedTensors joint = leaves();
  const NamedTensors apart = leaves();
  MuonWithAdamW both(joint, {.learning_rate = 0.1,
                             .weight_decay = 0.3,
                             .momentum = 0.8,
                             .nesterov = false,
                             .ns_steps = 2,
                             .beta1 = 0.5,
                             .beta2 = 0.7,
                             .epsilon = 0.01});
  both.set_group({joint[1].second}, [](auto& group) { group.use_muon = false; });
  const auto [hidden, others] = partition(apart, [](const auto& name, const auto&) { return name == "hidden"; });
  Muon muon(hidden, {.learning_rate = 0.1,
                     .weight_decay = 0.3,
                     .momentum = 0.8,
                     .nesterov = false,
                     .ns_steps = 2,
                     .match_rms_adamw = true});
  AdamW adamw(others, {.learning_rate = 0.1, .beta1 = 0.5, .beta2 = 0.7, .epsilon = 0.01, .weight_decay = 0.3});
  for (int step = 0; step < 3; ++step) {
    Gradients gradients;
    for (const auto& [name, leaf] : merge_states(joint, apart)) gradients += backward(sum(sin(leaf)));
    both.step(gradients);
    muon.step(gradients);
    adamw.step(gradients);
  }
  for (std::size_t i = 0; i < joint.size(); ++i) expect_identical(joint[i].second, apart[i].second);
  EXPECT_ERROR(ShapeError, R"("filters" is [2, 2, 3], but must be a matrix)", Muon(apart));
}

std::vector<MakeOptimizer> elementwise_rules() {
  return {maker<Sgd>(SgdOptions{.momentum = 0.9}), maker<Adam>(AdamOptions{.weight_decay = 0.1, .amsgrad = true}),
          maker<RMSprop>(RMSpropOptions{.weight_decay = 0.1, .momentum = 0.5, .centered = true}),
          maker<Adagrad>(AdagradOptions{.weight_decay = 0.1}), maker<Lion>(LionOptions{.weight_decay = 0.1})};
}

std::vector<MakeOptimizer> every_rule() {
  std::vector<MakeOptimizer> rules = elementwise_rules();
  rules.push_back(maker<Muon>(MuonOptions{}));
  return rules;
}

TEST(OptimizerRules, AreOnePassInConstantMemoryEvenWithClipping) {
  for (const MakeOptimizer& make : elementwise_rules()) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      const auto w = ones({deferred_length}, {.dtype = dtype}).require_grad();
      Gradients gradients = backward(sum(square(w)));
      const std::unique_ptr<Optimizer> optimizer = make(w);
      optimizer->step(gradients);
      clip_grad_norm(gradients, 1).eval();
      const Meter meter;
      optimizer->step(gradients);
      // On a GPU the factor of the clipping, a single number, is a kernel of its own.
      EXPECT_EQ(meter.kernels(), on_cpu() ? 1 : 2);
      EXPECT_EQ(meter.bytes_copied(), 0);
      EXPECT_LE(meter.live_bytes(), 0);
    }
  }
}

TEST(OptimizerRules, TakeThePathOfF32ForLeavesOf16BitsAndResumeFromTheirState) {
  for (const MakeOptimizer& make : every_rule()) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      const auto narrow = floats(uniform(12, 1, 1, 4), {3, 4}, dtype).require_grad();
      const auto wide = narrow.to(DType::f32).require_grad();
      const auto slopes = floats(uniform(12, 2), {4, 3}, dtype);
      const Gradients gradients = backward(sum(narrow.transpose() * slopes) + sum(wide * slopes.transpose()));
      const std::unique_ptr<Optimizer> uninterrupted = make(wide);
      auto state = make(narrow)->state();
      for (int step = 0; step < 4; ++step) {
        uninterrupted->step(gradients);
        const std::unique_ptr<Optimizer> resumed = make(narrow);
        resumed->set_state(state);
        resumed->step(gradients);
        state = resumed->state();
      }
      expect_identical(state.at("0.master_weights"), wide);
      expect_identical(narrow, wide.to(dtype));
    }
  }
}

TEST(OptimizerRules, TakeEmptyLeavesAndGradientsOfZero) {
  for (const MakeOptimizer& make : every_rule()) {
    for (const Shape& shape : {Shape{0, 3}, Shape{3, 0}, Shape{1, 1}}) {
      const auto w = zeros(shape).require_grad();
      const std::unique_ptr<Optimizer> optimizer = make(w);
      optimizer->step(backward(sum(w * 0)));
      expect_identical(w, zeros(shape));
      EXPECT_EQ(optimizer->state().at("0.step").item<int>(), 1);
    }
  }
}

TEST(OptimizerRules, DoNotHideANaN) {
  for (const MakeOptimizer& make : every_rule()) {
    const auto w = ones({1, 1}).require_grad();
    make(w)->step(backward(sum(w * not_a_number)));
    expect_all(w, not_a_number);
  }
}

TEST(OptimizerRules, RefuseSettingsOutOfRange) {
  const auto w = ones({2, 2}).require_grad();
  EXPECT_ERROR(ValueError, "Adam: weight_decay is -1", Adam({w}, {.weight_decay = -1}));
  EXPECT_ERROR(ValueError, "RMSprop: alpha is 1", RMSprop({w}, {.alpha = 1}));
  EXPECT_ERROR(ValueError, "Adagrad: initial_accumulator_value", Adagrad({w}, {.initial_accumulator_value = -1}));
  EXPECT_ERROR(ValueError, "Lion: beta2 is nan", Lion({w}, {.beta2 = not_a_number}));
  EXPECT_ERROR(ValueError, "Muon: ns_steps is 100", Muon({w}, {.ns_steps = 100}));
  EXPECT_ERROR(ValueError, "ns_coefficients", Muon({w}, {.ns_coefficients = {1, inf, 0}}));
  EXPECT_ERROR(ValueError, "MuonWithAdamW: momentum", MuonWithAdamW({w}, {.momentum = 1}));
  EXPECT_ERROR(ValueError, "MuonWithAdamW: beta1", MuonWithAdamW({w}, {.beta1 = 1}));
}

}  // namespace
}  // namespace kiln::test
