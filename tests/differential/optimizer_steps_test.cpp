// A few steps of each optimizer against torch::optim, from the leaf a with the gradients b, c and d.
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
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
  {"adamw_amsgrad", leaf_and_gradients, FLOAT(after_steps<AdamW>(AdamWOptions{.learning_rate = 0.3, .beta1 = 0.7, .beta2 = 0.5, .epsilon = 0.1, .weight_decay = 0.4, .amsgrad = true}, a, {b, c, d})), ATEN(after_steps<optim::AdamW>(optim::AdamWOptions(0.3).betas({0.7, 0.5}).eps(0.1).weight_decay(0.4).amsgrad(true), a, {b, c, d})), of_a_step},
  {"adam_defaults", leaf_and_gradients, FLOAT(after_steps<Adam>(AdamOptions{}, a, {b, c, d})), ATEN(after_steps<optim::Adam>(optim::AdamOptions(), a, {b, c, d})), of_a_step},
  {"adam_amsgrad", leaf_and_gradients, FLOAT(after_steps<Adam>(AdamOptions{.learning_rate = 0.3, .beta1 = 0.7, .beta2 = 0.5, .epsilon = 0.1, .weight_decay = 0.4, .amsgrad = true}, a, {b, c, d})), ATEN(after_steps<optim::Adam>(optim::AdamOptions(0.3).betas({0.7, 0.5}).eps(0.1).weight_decay(0.4).amsgrad(true), a, {b, c, d})), of_a_step},
  {"rmsprop_defaults", leaf_and_gradients, FLOAT(after_steps<RMSprop>(RMSpropOptions{}, a, {b, c, d})), ATEN(after_steps<optim::RMSprop>(optim::RMSpropOptions(), a, {b, c, d})), of_a_step},
  {"rmsprop_centered", leaf_and_gradients, FLOAT(after_steps<RMSprop>(RMSpropOptions{.learning_rate = 0.1, .alpha = 0.8, .epsilon = 0.1, .weight_decay = 0.2, .momentum = 0.5, .centered = true}, a, {b, c, d})), ATEN(after_steps<optim::RMSprop>(optim::RMSpropOptions(0.1).alpha(0.8).eps(0.1).weight_decay(0.2).momentum(0.5).centered(true), a, {b, c, d})), of_a_step},
  {"adagrad_defaults", leaf_and_gradients, FLOAT(after_steps<Adagrad>(AdagradOptions{}, a, {b, c, d})), ATEN(after_steps<optim::Adagrad>(optim::AdagradOptions(), a, {b, c, d})), of_a_step},
  {"adagrad", leaf_and_gradients, FLOAT(after_steps<Adagrad>(AdagradOptions{.learning_rate = 0.3, .learning_rate_decay = 0.2, .weight_decay = 0.4, .initial_accumulator_value = 0.5, .epsilon = 0.1}, a, {b, c, d})), ATEN(after_steps<optim::Adagrad>(optim::AdagradOptions(0.3).lr_decay(0.2).weight_decay(0.4).initial_accumulator_value(0.5).eps(0.1), a, {b, c, d})), of_a_step},
});
// clang-format on

}  // namespace
}  // namespace kiln::differential
