// An optimizer's state as named tensors.
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "core/dtype/dtype.h"
#include "core/fail.h"
#include "kiln/optimizer_base.h"
#include "ops/complex/parts.h"
#include "ops/operators.h"
#include "optim/state_reader.h"

namespace kiln {
namespace {

/// Tells the names "0" and "1" from indices. It has no dot, so it cannot be an entry of a leaf.
constexpr const char* named_marker = "keyed_by_name";

}  // namespace

ParameterState Optimizer::initial_buffers(const Parameter& parameter) const {
  const NoGrad untracked;
  const AnyTensor& leaf = *parameter.leaf;
  ParameterState buffers = run_initial_state(
      detail::as_pairs_if_complex(leaf.to(detail::arithmetic_dtype(leaf.dtype()))), parameter.settings);
  for (const auto& [name, buffer] : buffers) {
    if (name == "step" || name == "master_weights" || name.find('.') != std::string::npos) {
      detail::fail<ValueError>(
          R"({}::initial_state: "{}" cannot name a buffer: it must have no dot, and not be "step" or "master_weights")",
          name_, name);
    }
  }
  return buffers;
}

std::map<std::string, AnyTensor> Optimizer::state(const std::string& prefix) const {
  std::map<std::string, AnyTensor> entries;
  entries[prefix + "learning_rate"] = detail::number_entry(learning_rate_);
  if (is_named_) entries[prefix + named_marker] = detail::count_entry(1);
  for (const Parameter& parameter : parameters_) {
    const auto& [steps, buffers, master] = parameter.progress;
    const std::string stem = prefix + parameter.name + ".";
    entries[stem + "step"] = detail::count_entry(steps);
    for (const auto& [name, buffer] : buffers) entries[stem + name] = buffer.detach();
    if (master.has_value()) entries[stem + "master_weights"] = master.detach();
  }
  return entries;
}

void Optimizer::restore(std::map<std::string, AnyTensor> state, const std::string& prefix) {
  const bool is_marked = state.erase(prefix + named_marker) != 0;
  if (is_marked && !is_named_) {
    detail::fail<ValueError>("{}::set_state: the state is keyed by name, so the optimizer needs named parameters",
                             name_);
  }
  detail::StateReader reader(name_ + "::set_state", std::move(state), prefix);
  const bool is_by_index = is_named_ && !is_marked && reader.contains("0.step");
  const double rate = reader.take_number("learning_rate");
  std::vector<Progress> restored(parameters_.size());
  for (std::size_t i = 0; i < restored.size(); ++i) {
    auto& [steps, buffers, master] = restored[i];
    const Parameter& parameter = parameters_[i];
    if (is_by_index) reader.set_owner(parameter.name);
    const std::string stem = (is_by_index ? std::to_string(i) : parameter.name) + ".";
    steps = reader.take_count(stem + "step");
    if (steps > 0) buffers = initial_buffers(parameter);
    for (auto& [name, buffer] : buffers) buffer = reader.take_like(stem + name, buffer);
    if (detail::is_half(parameter.leaf->dtype()) && reader.contains(stem + "master_weights"))
      master = reader.take_like(stem + "master_weights", zeros_like(*parameter.leaf, {.dtype = DType::f32}));
  }
  reader.finish();
  set_learning_rate(rate);
  for (std::size_t i = 0; i < restored.size(); ++i) parameters_[i].progress = std::move(restored[i]);
}

}  // namespace kiln
