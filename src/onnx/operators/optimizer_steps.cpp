// The optimizers of ai.onnx.preview.training. Each node is one step, and gives new tensors.
#include <array>
#include <cmath>

#include "kiln/arithmetic.h"
#include "onnx/operators/elementwise.h"
#include "onnx/operators/families.h"

namespace kiln::onnx {
namespace {

/// After the rate and the count of steps, the inputs are all the weights, all their gradients, and then all of each of
/// `States` kinds of state. `step(weight, gradient, state)` updates the state and gives the new weight.
template <std::size_t States, class Step>
Outputs stepped_weights(const Call& c, Step step) {
  const std::vector<AnyTensor> inputs = c.tensors(2);
  const std::size_t count = inputs.size() / (States + 2);
  if (inputs.size() != count * (States + 2))
    fail<ValueError>("it has {} tensors, and needs {} for each weight", inputs.size(), States + 2);
  std::vector<Value> results(count * (States + 1));
  for (std::size_t i = 0; i < count; ++i) {
    std::array<AnyTensor, States> state;
    for (std::size_t k = 0; k < States; ++k) state[k] = inputs[(k + 2) * count + i];
    const AnyTensor gradient = inputs[i] * c.attributes.number("norm_coefficient", 0) + inputs[count + i];
    results[i] = step(inputs[i], gradient, state);
    for (std::size_t k = 0; k < States; ++k) results[(k + 1) * count + i] = state[k];
  }
  return Outputs(std::move(results));
}

bool is_nesterov(const Attributes& attributes) {
  return attributes.choice<bool>("mode", "", {{"standard", false}, {"nesterov", true}});
}

Outputs run_momentum(const Call& c) {
  const double alpha = c.attributes.number("alpha");
  const double beta = c.integer(1) > 0 ? c.attributes.number("beta") : 1;
  return stepped_weights<1>(c, [&](const AnyTensor& x, const AnyTensor& g, std::array<AnyTensor, 1>& state) {
    state[0] = alpha * state[0] + beta * g;
    return x - c.number(0) * (is_nesterov(c.attributes) ? g + alpha * state[0] : state[0]);
  });
}

Outputs run_adagrad(const Call& c) {
  const double rate = c.number(0) / (1 + c.number(1) * c.attributes.number("decay_factor", 0));
  return stepped_weights<1>(c, [&](const AnyTensor& x, const AnyTensor& g, std::array<AnyTensor, 1>& state) {
    state[0] = state[0] + square(g);
    return x - rate * g / (sqrt(state[0]) + c.attributes.number("epsilon", 1e-6F));
  });
}

Outputs run_adam(const Call& c) {
  const double alpha = c.attributes.number("alpha", 0.9F);
  const double beta = c.attributes.number("beta", 0.999F);
  const double steps = c.number(1);
  const double rate =
      c.number(0) * (steps > 0 ? std::sqrt(1 - std::pow(beta, steps)) / (1 - std::pow(alpha, steps)) : 1);
  return stepped_weights<2>(c, [&](const AnyTensor& x, const AnyTensor& g, std::array<AnyTensor, 2>& state) {
    state[0] = alpha * state[0] + (1 - alpha) * g;
    state[1] = beta * state[1] + (1 - beta) * square(g);
    const AnyTensor moved = x - rate * state[0] / (sqrt(state[1]) + c.attributes.number("epsilon", 1e-6F));
    return moved * (1.0 - c.attributes.number("norm_coefficient_post", 0));
  });
}

}  // namespace

Family optimizer_step_operators() {
  static constexpr Operator rows[] = {
      {.type = "ai.onnx.preview.training.Momentum",
       .since = 1,
       .run = run_momentum,
       .attributes = "alpha beta mode norm_coefficient",
       .settings = {0, 1},
       .refusal = refusal_by<is_nesterov>},
      {.type = "ai.onnx.preview.training.Adagrad",
       .since = 1,
       .run = run_adagrad,
       .attributes = "decay_factor epsilon norm_coefficient",
       .settings = {0, 1}},
      {.type = "ai.onnx.preview.training.Adam",
       .since = 1,
       .run = run_adam,
       .attributes = "alpha beta epsilon norm_coefficient norm_coefficient_post",
       .settings = {0, 1}},
  };
  return rows;
}

}  // namespace kiln::onnx
