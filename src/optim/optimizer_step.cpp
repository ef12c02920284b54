// What a step does around an optimizer's rule. It needs the internals for three things that the public interface cannot
// say: who still holds a leaf, the gradient of an f16 or bf16 leaf before it is rounded, and `fusion::keep`, which
// makes the pass that writes a leaf write its new state too.
//
// A step defines the new weights and state in terms of the old, drops the old, and only then evaluates the leaf, so
// that each result can reuse the memory of the value that it replaces. Nothing can throw between the write to the leaf
// and the change of its state, so the two agree even if memory runs out.
#include <new>
#include <utility>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "fusion/fusion.h"
#include "kiln/detail/pool.h"
#include "kiln/optimizer_base.h"
#include "ops/complex/parts.h"
#include "ops/gradients/gradients.h"
#include "ops/operators.h"
#include "platform/floating_point_mode.h"

namespace kiln {
namespace {

/// Whether nothing but optimizers holds `leaf`, or a view through which a loss could still reach it. Such a view holds
/// both the storage and the node, whereas old graphs and gradients hold only the node. A frozen leaf has no node.
bool is_abandoned(const AnyTensor& leaf) {
  const detail::View& view = detail::view_of(leaf);
  return view.unique() && (!view.node || view.storage->unique() || view.node->unique());
}

/// The weights that a step starts from, in f32 or f64. If a master weight no longer rounds to its element of
/// the leaf, then the program has written to that element, and the step starts from the new value.
AnyTensor current_weights(const AnyTensor& leaf, const AnyTensor& master) {
  if (master.has_value()) return where(master.to(leaf.dtype()) == leaf, master, leaf);
  return detail::is_half(leaf.dtype()) ? leaf.to(DType::f32) : detail::as_pairs_if_complex(leaf);
}

/// Checks what a rule has given for the weights or a buffer, whose value was like `model`.
void check_rule_result(std::string_view optimizer, std::string_view parameter, std::string_view what,
                       const AnyTensor& result, const AnyTensor& model, DType dtype) {
  const auto subject = [&] { return fmt::format(R"({}::update: the new {} of "{}")", optimizer, what, parameter); };
  if (!result.has_value()) detail::fail<ValueError>("{} must have a value", subject());
  if (result.shape() != model.shape())
    detail::fail<ShapeError>("{} must be {}, not {}", subject(), model.shape(), result.shape());
  if (result.dtype() != dtype) detail::fail<TypeError>("{} must be {}, not {}", subject(), dtype, result.dtype());
}

/// Checks that a rule has left in `step.state` the buffers of `before`, and no others.
void check_rule_buffers(std::string_view optimizer, const ParameterStep& step, const ParameterState& before) {
  auto next = step.state.begin();
  const AnyTensor none;
  for (const auto& [name, buffer] : before) {
    const bool is_next = next != step.state.end() && next->first == name;
    if (!is_next && step.state.contains(name)) break;
    check_rule_result(optimizer, step.name, name, is_next ? (next++)->second : none, buffer, buffer.dtype());
  }
  if (next == step.state.end()) return;
  detail::fail<ValueError>(R"({}::update: "{}" is not among the buffers that initial_state gave)", optimizer,
                           next->first);
}

}  // namespace

void Optimizer::check_in_use(std::size_t index) const {
  const AnyTensor& leaf = *parameters_[index].leaf;
  if (detail::view_of(leaf).was_replaced) {
    detail::fail<GradientError>(
        "{}::step: {} has no gradient, and its module has a new tensor in its place, as after nn::to or nn::quantize; "
        "make a new optimizer from nn::parameters",
        name_, describe(index));
  }
  if (is_abandoned(leaf)) {
    detail::fail<GradientError>(
        "{}::step: {} has no gradient, and only the optimizer still holds it; `w = ...` rebinds a handle, so write "
        "with w.assign(...) in a NoGrad scope, or make a new optimizer for the new leaf",
        name_, describe(index));
  }
}

// `scratch` holds no tensors. It passes the nodes of a map from leaf to leaf, which saves allocating them.
void Optimizer::define_step(std::size_t index, const Gradients& gradients, ParameterState& scratch) {
  Parameter& parameter = parameters_[index];
  const AnyTensor& leaf = *parameter.leaf;
  Progress& progress = parameter.progress;
  const ParameterState first = progress.steps == 0 ? initial_buffers(parameter) : ParameterState();
  const ParameterState& before = progress.steps == 0 ? first : progress.buffers;

  scratch = before;
  ParameterStep step = {.name = parameter.name,
                        .count = progress.steps + 1,
                        .weights = current_weights(leaf, progress.master_weights),
                        .gradient = detail::as_pairs_if_complex(detail::unrounded_gradient(gradients, leaf)),
                        .state = std::move(scratch)};
  if (inputs_ == RuleInputs::copied) {
    step.weights = step.weights.detach();
    step.gradient = step.gradient.detach();
    for (auto& [name, buffer] : step.state) buffer = buffer.detach();
  }
  AnyTensor weights = run_update(step, parameter.settings);

  check_rule_result(name_, step.name, "weights", weights, detail::as_pairs_if_complex(leaf),
                    detail::real_dtype(detail::arithmetic_dtype(leaf.dtype())));
  if (leaf.kind() == Complex) weights = detail::as_complex(weights);
  check_rule_buffers(name_, step, before);
  for (const auto& [name, buffer] : step.state) detail::fusion::keep(buffer);
  const bool has_master = detail::is_half(leaf.dtype());
  if (has_master) detail::fusion::keep(weights);

  leaf.assign(weights);
  if (has_master) progress.master_weights = std::move(weights);
  scratch = std::exchange(progress.buffers, std::move(step.state));
  for (auto& [name, buffer] : scratch) buffer = AnyTensor();
  ++progress.steps;
}

void Optimizer::step(const Gradients& gradients) try {
  const detail::DefaultFloatingPointMode mode;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    if (!gradients.contains(*parameters_[i].leaf)) check_in_use(i);
  }
  const NoGrad writing;
  ParameterState scratch;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    if (!gradients.contains(*parameter.leaf)) continue;
    define_step(i, gradients, scratch);
    parameter.leaf->eval();
    // That pass has written the buffers on which the weights depend. Any others would pile up as pending work.
    for (const auto& [name, buffer] : parameter.progress.buffers) buffer.eval();
  }
} catch (const std::bad_alloc&) {
  detail::throw_no_memory();
}

}  // namespace kiln
