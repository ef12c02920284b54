// A few steps of each optimizer against torch::optim, from the leaf a with the gradients b, c and d.
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include "differential/harness.h"
#include "kiln/arithmetic.h"
#include "kiln/optimizers.h"
#include "kiln/reduction.h"

namespace kiln::differential {
namespace {

template <class Kiln, class Settings>
Tensor<dynamic> after_steps(const Settings& settings, const Tensor<dynamic>& start,
                            std::initializer_list<Tensor<dynamic>> gradients) {
  const Tensor<dynamic> leaf = start.require_grad();
  Kiln optimizer({leaf}, settings);
  for (const Tensor<dynamic>& gradient : gradients) optimizer.step(backward(sum(leaf * gradient)));
  return leaf.detach();
}

template <class Torch, class Settings>
at::Tensor after_steps(const Settings& settings, const at::Tensor& start, std::initializer_list<at::Tensor> gradients) {
  at::Tensor leaf = start.clone().requires_grad_();
  Torch optimizer(std::vector{leaf}, settings);
  for (const at::Tensor& gradient : gradients) {
    leaf.mutable_grad() = gradient.clone();
    optimizer.step();
  }
  return leaf.detach();
}

namespace optim = torch::optim;

const std::vector<Input> leaf_and_gradients = {values(n, 3), values(n, 3), values(n, 3), values(n, 3)};
const Options of_a_step = {.no_gradient = "a step is not recorded"};

// clang-format off
const Table optimizer_step_lines("OptimizerSteps", {
  {"sgd", leaf_and_gradients, FLOAT(after_steps<Sgd>(SgdOptions{.learning_rate = 0.3}, a, {b, c, d})), ATEN(after_steps<optim::SGD>(optim::SGDOptions(0.3), a, {b, c, d})), of_a_step},
  {"sgd_momentum", leaf_and_gradients, FLOAT(after_steps<Sgd>(SgdOptions{.learning_rate = 0.1, .momentum = 0.9, .weight_decay = 0.2}, a, {b, c, d})), ATEN(after_steps<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9).weight_decay(0.2), a, {b, c, d})), of_a_step},
  {"sgd_nesterov", leaf_and_gradients, FLOAT(after_steps<Sgd>(SgdOptions{.learning_rate = 0.1, .momentum = 0.8, .nesterov = true}, a, {b, c, d})), ATEN(after_steps<optim::SGD>(optim::SGDOptions(0.1).momentum(0.8).nesterov(true), a, {b, c, d})), of_a_step},
  {"adamw_defaults", leaf_and_gradients, FLOAT(after_steps<AdamW>(AdamWOptions{}, a, {b, c, d})), ATEN(after_steps<optim::AdamW>(optim::AdamWOptions(), a, {b, c, d})), of_a_step},
  {"adamw", leaf_and_gradients, FLOAT(after_steps<AdamW>(AdamWOptions{.learning_rate = 0.3, .beta1 = 0.7, .beta2 = 0.9, .epsilon = 0.1, .weight_decay = 0.4}, a, {b, c, d})), ATEN(after_steps<optim::AdamW>(optim::AdamWOptions(0.3).betas({0.7, 0.9}).eps(0.1).weight_decay(0.4), a, {b, c, d})), of_a_step},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
