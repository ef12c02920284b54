// The rules that work element by element. They are ordinary public operations, which fuse into one pass.
#include "kiln/optimizers.h"

#include <cmath>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "optim/rules.h"
#include "optim/settings.h"

namespace kiln {
namespace detail {

AnyTensor moving_average(const AnyTensor& average, const AnyTensor& latest, double decay) {
  return average * decay + latest * (1 - decay);
}

void check_adamw(const char* optimizer, const AdamWOptions& options) {
  check_below_one(optimizer, "beta1", options.beta1);
  check_below_one(optimizer, "beta2", options.beta2);
  check_not_negative(optimizer, "epsilon", options.epsilon);
  check_not_negative(optimizer, "weight_decay", options.weight_decay);
}

ParameterState adamw_state(const AnyTensor& weights, bool amsgrad) {
  ParameterState state = {{"exp_avg", zeros_like(weights)}, {"exp_avg_sq", zeros_like(weights)}};
  if (amsgrad) state["max_exp_avg_sq"] = zeros_like(weights);
  return state;
}

AnyTensor adamw_update(ParameterStep& step, const AdamWOptions& options) {
  AnyTensor& exp_avg = step.state.at("exp_avg");
  AnyTensor& exp_avg_sq = step.state.at("exp_avg_sq");
  exp_avg = moving_average(exp_avg, step.gradient, options.beta1);
  exp_avg_sq = moving_average(exp_avg_sq, square(step.gradient), options.beta2);
  AnyTensor& squares = options.amsgrad ? step.state.at("max_exp_avg_sq") : exp_avg_sq;
  if (options.amsgrad) squares = maximum(squares, exp_avg_sq);
  const auto count = static_cast<double>(step.count);
  const double step_size = options.learning_rate / (1 - std::pow(options.beta1, count));
  const double deviation_scale = 1 / std::sqrt(1 - std::pow(options.beta2, count));
  return step.weights * (1 - options.learning_rate * options.weight_decay) -
         exp_avg / (sqrt(squares) * deviation_scale + options.epsilon) * step_size;
}

}  // namespace detail

namespace {

/// The gradient with that of an L2 penalty on the weights.
AnyTensor penalized_gradient(const ParameterStep& step, double weight_decay) {
  return weight_decay == 0 ? step.gradient : step.gradient + step.weights * weight_decay;
}

AdamWOptions as_adamw(const AdamOptions& options, double decoupled_decay) {
  return {.learning_rate = options.learning_rate,
          .beta1 = options.beta1,
          .beta2 = options.beta2,
          .epsilon = options.epsilon,
          .weight_decay = decoupled_decay,
          .amsgrad = options.amsgrad};
}

}  // namespace

void Sgd::check(const SgdOptions& options, const std::string& /*name*/, const AnyTensor& /*leaf*/) {
  detail::check_not_negative("Sgd", "momentum", options.momentum);
  detail::check_not_negative("Sgd", "weight_decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0) detail::fail<ValueError>("Sgd: nesterov needs a momentum above 0");
}

ParameterState Sgd::initial_state(const AnyTensor& weights, const SgdOptions& options) const {
  if (options.momentum == 0) return {};
  return {{"momentum_buffer", zeros_like(weights)}};
}

AnyTensor Sgd::update(ParameterStep& step, const SgdOptions& options) const {
  AnyTensor direction = penalized_gradient(step, options.weight_decay);
  if (options.momentum != 0) {
    AnyTensor& velocity = step.state.at("momentum_buffer");
    velocity = velocity * options.momentum + direction;
    direction = options.nesterov ? direction + velocity * options.momentum : velocity;
  }
  return step.weights - direction * options.learning_rate;
}

void Adam::check(const AdamOptions& options, const std::string& /*name*/, const AnyTensor& /*leaf*/) {
  detail::check_adamw("Adam", as_adamw(options, options.weight_decay));
}

ParameterState Adam::initial_state(const AnyTensor& weights, const AdamOptions& options) const {
  return detail::adamw_state(weights, options.amsgrad);
}

AnyTensor Adam::update(ParameterStep& step, const AdamOptions& options) const {
  step.gradient = penalized_gradient(step, options.weight_decay);
  return detail::adamw_update(step, as_adamw(options, 0));
}

void AdamW::check(const AdamWOptions& options, const std::string& /*name*/, const AnyTensor& /*leaf*/) {
  detail::check_adamw("AdamW", options);
}

ParameterState AdamW::initial_state(const AnyTensor& weights, const AdamWOptions& options) const {
  return detail::adamw_state(weights, options.amsgrad);
}

AnyTensor AdamW::update(ParameterStep& step, const AdamWOptions& options) const {
  return detail::adamw_update(step, options);
}

void RMSprop::check(const RMSpropOptions& options, const std::string& /*name*/, const AnyTensor& /*leaf*/) {
  detail::check_below_one("RMSprop", "alpha", options.alpha);
  detail::check_not_negative("RMSprop", "epsilon", options.epsilon);
  detail::check_not_negative("RMSprop", "weight_decay", options.weight_decay);
  detail::check_not_negative("RMSprop", "momentum", options.momentum);
}

ParameterState RMSprop::initial_state(const AnyTensor& weights, const RMSpropOptions& options) const {
  ParameterState state = {{"square_avg", zeros_like(weights)}};
  if (options.centered) state["grad_avg"] = zeros_like(weights);
  if (options.momentum != 0) state["momentum_buffer"] = zeros_like(weights);
  return state;
}

AnyTensor RMSprop::update(ParameterStep& step, const RMSpropOptions& options) const {
  const AnyTensor gradient = penalized_gradient(step, options.weight_decay);
  AnyTensor& square_avg = step.state.at("square_avg");
  square_avg = detail::moving_average(square_avg, square(gradient), options.alpha);
  AnyTensor variance = square_avg;
  if (options.centered) {
    AnyTensor& grad_avg = step.state.at("grad_avg");
    grad_avg = detail::moving_average(grad_avg, gradient, options.alpha);
    // For a steady gradient, rounding can take the difference below zero.
    variance = maximum(square_avg - square(grad_avg), 0);
  }
  AnyTensor direction = gradient / (sqrt(variance) + options.epsilon);
  if (options.momentum != 0) {
    AnyTensor& velocity = step.state.at("momentum_buffer");
    velocity = velocity * options.momentum + direction;
    direction = velocity;
  }
  return step.weights - direction * options.learning_rate;
}

void Adagrad::check(const AdagradOptions& options, const std::string& /*name*/, const AnyTensor& /*leaf*/) {
  detail::check_not_negative("Adagrad", "learning_rate_decay", options.learning_rate_decay);
  detail::check_not_negative("Adagrad", "weight_decay", options.weight_decay);
  detail::check_not_negative("Adagrad", "initial_accumulator_value", options.initial_accumulator_value);
  detail::check_not_negative("Adagrad", "epsilon", options.epsilon);
}

ParameterState Adagrad::initial_state(const AnyTensor& weights, const AdagradOptions& options) const {
  return {{"sum", full_like(weights, options.initial_accumulator_value)}};
}

AnyTensor Adagrad::update(ParameterStep& step, const AdagradOptions& options) const {
  const AnyTensor gradient = penalized_gradient(step, options.weight_decay);
  AnyTensor& squares = step.state.at("sum");
  squares = squares + square(gradient);
  const double rate = options.learning_rate / (1 + static_cast<double>(step.count - 1) * options.learning_rate_decay);
  return step.weights - gradient / (sqrt(squares) + options.epsilon) * rate;
}

void Lion::check(const LionOptions& options, const std::string& /*name*/, const AnyTensor& /*leaf*/) {
  detail::check_below_one("Lion", "beta1", options.beta1);
  detail::check_below_one("Lion", "beta2", options.beta2);
  detail::check_not_negative("Lion", "weight_decay", options.weight_decay);
}

ParameterState Lion::initial_state(const AnyTensor& weights, const LionOptions& /*options*/) const {
  return {{"exp_avg", zeros_like(weights)}};
}

AnyTensor Lion::update(ParameterStep& step, const LionOptions& options) const {
  AnyTensor& exp_avg = step.state.at("exp_avg");
  const AnyTensor mixed = detail::moving_average(exp_avg, step.gradient, options.beta1);
  exp_avg = detail::moving_average(exp_avg, step.gradient, options.beta2);
  // The sign of NaN is 0, which would stop a weight for good and in silence. Reading the new mean also puts it in the
  // same pass as the weights.
  const AnyTensor direction = where(is_nan(exp_avg), exp_avg, sign(mixed));
  return step.weights * (1 - options.learning_rate * options.weight_decay) - direction * options.learning_rate;
}

}  // namespace kiln
