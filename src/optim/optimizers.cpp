// The optimizers' steps. The formulas are ordinary public operations. The internals serve three things that the public
// interface cannot say: which tensors are leaves, the gradient of an f16 or bf16 leaf before it is rounded, and
// `fusion::keep`, which makes the pass that writes a leaf write its new state too.
//
// Each update defines the new state in terms of the old, drops the old, and only then evaluates the leaf, so that each
// result can reuse the memory of the value that it replaces. Nothing can throw between the write to the leaf and the
// change of its state, so the two agree even if memory runs out.
#include "kiln/optimizers.h"

#include <cmath>
#include <limits>
#include <unordered_set>
#include <utility>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "fusion/fusion.h"
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "ops/gradients/gradients.h"
#include "platform/floating_point_mode.h"

namespace kiln {
namespace {

void check_setting(const char* optimizer, const char* name, double value,
                   double bound = std::numeric_limits<double>::infinity()) {
  if (!(value >= 0 && value < bound))
    detail::fail<ValueError>("{}: {} is {}, but must be at least 0 and below {}", optimizer, name, value, bound);
}

/// Whether nothing but optimizers holds `leaf`, or a view through which a loss could still reach it. Such a view holds
/// both the storage and the node, whereas old graphs and gradients hold only the node.
bool is_abandoned(const AnyTensor& leaf) {
  const detail::View& view = detail::view_of(leaf);
  return view.unique() && (view.storage->unique() || view.node->unique());
}

/// The weights that a step starts from, in f32 or f64. If a master weight no longer rounds to its element of the leaf,
/// then the program has written to that element, and the step starts from the new value.
AnyTensor current_weights(const AnyTensor& leaf, const AnyTensor& master) {
  if (master.has_value()) return where(master.to(leaf.dtype()) == leaf, master, leaf);
  return detail::is_half(leaf.dtype()) ? leaf.to(DType::f32) : leaf;
}

/// Marks `value` as state that outlives the step, so that the pass that computes it also stores it.
AnyTensor as_state(AnyTensor value) {
  detail::fusion::keep(value);
  return value;
}

/// Writes `weights` to the leaf, and keeps them as the master weights if the leaf is f16 or bf16. If it throws, it has
/// changed nothing.
void assign_weights(const AnyTensor& leaf, AnyTensor& master, AnyTensor weights) {
  if (!detail::is_half(leaf.dtype())) return leaf.assign(weights);
  weights = as_state(std::move(weights));
  leaf.assign(weights);
  master = std::move(weights);
}

/// The next value of an exponential moving average, which counts as zero while it has no value.
AnyTensor moving_average(const AnyTensor& average, const AnyTensor& latest, double beta) {
  return as_state(average.has_value() ? average * beta + latest * (1 - beta) : latest * (1 - beta));
}

}  // namespace

Optimizer::Optimizer(const char* name, const std::vector<AnyTensor>& leaves, double learning_rate,
                     std::vector<const char*> buffer_names)
    : name_(name),
      buffer_names_(std::move(buffer_names)),
      progress_(leaves.size(),
                {.steps = 0, .buffers = std::vector<AnyTensor>(buffer_names_.size()), .master_weights = {}}) {
  set_learning_rate(learning_rate);
  std::unordered_set<const detail::Node*> seen;
  for (const AnyTensor& leaf : leaves) {
    detail::Node* node = detail::node_of(leaf);
    if (node == nullptr || !node->is_leaf()) {
      detail::fail<GradientError>(
          "{}: tensor {} of the list, {}, is not a leaf; pass what require_grad() returns, not a view or result of it",
          name, seen.size(), leaf.shape());
    }
    if (!seen.insert(node).second) {
      detail::fail<ValueError>("{}: tensor {} of the list, {}, is listed twice", name, seen.size(), leaf.shape());
    }
    keys_.push_back(std::to_string(leaves_.size()));
    leaves_.push_back(node->shared_handle(leaf));
  }
}

std::vector<AnyTensor> Optimizer::leaves_of(const NamedTensors& parameters) {
  std::vector<AnyTensor> leaves;
  for (const auto& [name, leaf] : parameters) leaves.push_back(leaf);
  return leaves;
}

void Optimizer::take_names(const NamedTensors& parameters) {
  for (std::size_t i = 0; i < parameters.size(); ++i) keys_[i] = parameters[i].first;
}

void Optimizer::set_learning_rate(double rate) {
  check_setting(name_, "learning_rate", rate);
  learning_rate_ = rate;
}

void Optimizer::step(const Gradients& gradients) {
  const detail::DefaultFloatingPointMode mode;
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    if (gradients.contains(*leaves_[i]) || !is_abandoned(*leaves_[i])) continue;
    detail::fail<GradientError>(
        "{}::step: leaf {} of the list, {}, has no gradient, and only the optimizer still holds it; `w = ...` rebinds "
        "a handle, so write with w.assign(...) in a NoGrad scope, or make a new optimizer for the new leaf",
        name_, i, leaves_[i]->shape());
  }
  const NoGrad writing;
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    const AnyTensor& leaf = *leaves_[i];
    if (!gradients.contains(leaf)) continue;
    update(leaf, detail::unrounded_gradient(gradients, leaf), progress_[i]);
    ++progress_[i].steps;
    leaf.eval();
  }
}

Sgd::Sgd(const std::vector<AnyTensor>& leaves, const SgdOptions& options)
    : Optimizer("Sgd", leaves, options.learning_rate,
                std::vector<const char*>(options.momentum != 0 ? 1 : 0, "momentum_buffer")),
      options_(options) {
  check_setting("Sgd", "momentum", options.momentum);
  check_setting("Sgd", "weight_decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0) detail::fail<ValueError>("Sgd: nesterov needs a momentum above 0");
}

void Sgd::update(const AnyTensor& leaf, const AnyTensor& gradient, Progress& progress) const {
  const AnyTensor weights = current_weights(leaf, progress.master_weights);
  AnyTensor direction = gradient;
  if (options_.weight_decay != 0) direction = direction + weights * options_.weight_decay;
  AnyTensor velocity;
  if (options_.momentum != 0) {
    const AnyTensor& previous = progress.buffers.front();
    velocity = as_state(previous.has_value() ? previous * options_.momentum + direction : direction.clone());
    direction = options_.nesterov ? direction + velocity * options_.momentum : velocity;
  }
  assign_weights(leaf, progress.master_weights, weights - direction * learning_rate());
  if (velocity.has_value()) progress.buffers.front() = std::move(velocity);
}

AdamW::AdamW(const std::vector<AnyTensor>& leaves, const AdamWOptions& options)
    : Optimizer("AdamW", leaves, options.learning_rate, {"exp_avg", "exp_avg_sq"}), options_(options) {
  check_setting("AdamW", "beta1", options.beta1, 1);
  check_setting("AdamW", "beta2", options.beta2, 1);
  check_setting("AdamW", "epsilon", options.epsilon);
  check_setting("AdamW", "weight_decay", options.weight_decay);
}

void AdamW::update(const AnyTensor& leaf, const AnyTensor& gradient, Progress& progress) const {
  AnyTensor exp_avg = moving_average(progress.buffers[0], gradient, options_.beta1);
  AnyTensor exp_avg_sq = moving_average(progress.buffers[1], square(gradient), options_.beta2);
  const auto steps = static_cast<double>(progress.steps + 1);
  const double step_size = learning_rate() / (1 - std::pow(options_.beta1, steps));
  const double deviation_scale = 1 / std::sqrt(1 - std::pow(options_.beta2, steps));
  assign_weights(leaf, progress.master_weights,
                 current_weights(leaf, progress.master_weights) * (1 - learning_rate() * options_.weight_decay) -
                     exp_avg / (sqrt(exp_avg_sq) * deviation_scale + options_.epsilon) * step_size);
  progress.buffers[0] = std::move(exp_avg);
  progress.buffers[1] = std::move(exp_avg_sq);
}

}  // namespace kiln
