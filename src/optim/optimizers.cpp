// Each update defines new state in terms of the old, drops the old, and only then evaluates the leaf. That one pass
// writes the state too, and each result takes the place of the block that dies with it. Nothing between the write to
// the leaf and the change of its state can throw, so the two agree even if memory runs out.
#include "kiln/optimizers.h"

#include <cmath>
#include <limits>
#include <unordered_set>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "fusion/fusion.h"
#include "ops/gradients/gradients.h"
#include "ops/operators.h"
#include "platform/floating_point_mode.h"

namespace kiln {
namespace detail {
namespace {

void check_setting(const char* optimizer, const char* name, double value,
                   double bound = std::numeric_limits<double>::infinity()) {
  if (!(value >= 0 && value < bound))
    fail<ValueError>("{}: {} is {}, but must be at least 0 and below {}", optimizer, name, value, bound);
}

/// Whether nothing but optimizers holds `leaf`, or a view through which a loss could still reach it. Such a view holds
/// both the storage and the node, whereas old graphs and gradients hold only the node.
bool is_abandoned(const AnyTensor& leaf) {
  const View& view = view_of(leaf);
  return view.unique() && (view.storage->unique() || view.node->unique());
}

/// The weights that a step starts from. A master weight that no longer rounds to its element has been written over.
AnyTensor current_weights(const AnyTensor& leaf, const AnyTensor& master) {
  return master.has_value() ? where(master.to(leaf.dtype()) == leaf, master, leaf) : widened(leaf);
}

/// If it throws, it has changed nothing.
void assign_weights(const AnyTensor& leaf, AnyTensor& master, AnyTensor weights) {
  if (!is_half(leaf.dtype())) return leaf.assign(weights);
  fusion::keep(weights);
  leaf.assign(weights);
  master = std::move(weights);
}

void sgd_step(const AnyTensor& leaf, const AnyTensor& gradient, double rate, const SgdOptions& options,
              std::vector<AnyTensor>& buffers, AnyTensor& master) {
  const AnyTensor weights = current_weights(leaf, master);
  AnyTensor direction = gradient;
  if (options.weight_decay != 0) direction = direction + weights * options.weight_decay;
  AnyTensor velocity;
  if (options.momentum != 0) {
    velocity = buffers.front().has_value() ? buffers.front() * options.momentum + direction : direction.clone();
    fusion::keep(velocity);
    direction = options.nesterov ? direction + velocity * options.momentum : velocity;
  }
  assign_weights(leaf, master, weights - direction * rate);
  if (velocity.has_value()) buffers.front() = std::move(velocity);
}

AnyTensor decayed_towards(const AnyTensor& average, const AnyTensor& latest, double beta) {
  AnyTensor next = average.has_value() ? average * beta + latest * (1 - beta) : latest * (1 - beta);
  fusion::keep(next);
  return next;
}

void adamw_step(const AnyTensor& leaf, const AnyTensor& gradient, double rate, const AdamWOptions& options,
                std::vector<AnyTensor>& buffers, AnyTensor& master, double steps) {
  AnyTensor mean = decayed_towards(buffers[0], gradient, options.beta1);
  AnyTensor mean_square = decayed_towards(buffers[1], square(gradient), options.beta2);
  const double step_size = rate / (1 - std::pow(options.beta1, steps));
  const double deviation_scale = 1 / std::sqrt(1 - std::pow(options.beta2, steps));
  assign_weights(leaf, master,
                 current_weights(leaf, master) * (1 - rate * options.weight_decay) -
                     mean / (sqrt(mean_square) * deviation_scale + options.epsilon) * step_size);
  buffers[0] = std::move(mean);
  buffers[1] = std::move(mean_square);
}

}  // namespace
}  // namespace detail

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
    leaves_.push_back(node->shared_handle(leaf));
  }
}

void Optimizer::set_learning_rate(double rate) {
  detail::check_setting(name_, "learning_rate", rate);
  learning_rate_ = rate;
}

void Optimizer::step(const Gradients& gradients) {
  const detail::DefaultFloatingPointMode mode;
  for (std::size_t i = 0; i < leaves_.size(); ++i) {
    if (gradients.contains(*leaves_[i]) || !detail::is_abandoned(*leaves_[i])) continue;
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
  detail::check_setting("Sgd", "momentum", options.momentum);
  detail::check_setting("Sgd", "weight_decay", options.weight_decay);
  if (options.nesterov && options.momentum == 0) detail::fail<ValueError>("Sgd: nesterov needs a momentum above 0");
}

void Sgd::update(const AnyTensor& leaf, const AnyTensor& gradient, Progress& progress) const {
  detail::sgd_step(leaf, gradient, learning_rate(), options_, progress.buffers, progress.master_weights);
}

AdamW::AdamW(const std::vector<AnyTensor>& leaves, const AdamWOptions& options)
    : Optimizer("AdamW", leaves, options.learning_rate, {"exp_avg", "exp_avg_sq"}), options_(options) {
  detail::check_setting("AdamW", "beta1", options.beta1, 1);
  detail::check_setting("AdamW", "beta2", options.beta2, 1);
  detail::check_setting("AdamW", "epsilon", options.epsilon);
  detail::check_setting("AdamW", "weight_decay", options.weight_decay);
}

void AdamW::update(const AnyTensor& leaf, const AnyTensor& gradient, Progress& progress) const {
  detail::adamw_step(leaf, gradient, learning_rate(), options_, progress.buffers, progress.master_weights,
                     static_cast<double>(progress.steps + 1));
}

}  // namespace kiln
