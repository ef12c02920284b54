// An optimizer's list of leaves, and the settings of each.
#include <algorithm>
#include <iterator>
#include <numeric>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "autodiff/graph.h"
#include "core/fail.h"
#include "kiln/optimizer_base.h"
#include "optim/settings.h"

namespace kiln {
namespace {

/// What tells one leaf from another, even while it is frozen.
const void* leaf_identity(const AnyTensor& leaf) {
  const detail::View& view = detail::view_of(leaf);
  if (view.node) return view.node.get();
  return &view;
}

std::string describe_listed(const ParameterList& list, std::size_t index) {
  const std::string shape = to_string(list[index].shape());
  return list.is_named() ? fmt::format(R"("{}", {},)", list.name(index), shape)
                         : fmt::format("tensor {} of the list, {},", index, shape);
}

/// Gives `buffers` the entries of `wanted`, with the values that it has for them already. Returns whether it had to
/// drop or add some, and could keep none.
bool adapt_buffers(ParameterState& buffers, ParameterState wanted) {
  bool is_fresh = !wanted.empty() || !buffers.empty();
  for (auto& [name, buffer] : wanted) {
    const auto old = buffers.find(name);
    if (old == buffers.end() || old->second.shape() != buffer.shape() || old->second.dtype() != buffer.dtype())
      continue;
    buffer = old->second;
    is_fresh = false;
  }
  buffers = std::move(wanted);
  return is_fresh;
}

}  // namespace

Optimizer::Optimizer(std::string name, std::shared_ptr<const void> options, double learning_rate, RuleInputs inputs)
    : name_(std::move(name)), inputs_(inputs), defaults_{.options = std::move(options)} {
  set_learning_rate(learning_rate);
}

void Optimizer::set_learning_rate(double rate) {
  detail::check_not_negative(name_, "learning_rate", rate);
  learning_rate_ = rate;
}

std::string Optimizer::describe(std::size_t index) const {
  const Parameter& parameter = parameters_[index];
  const std::string shape = to_string(parameter.leaf->shape());
  return is_named_ ? fmt::format(R"("{}", {},)", parameter.name, shape)
                   : fmt::format("leaf {} of the list, {},", index, shape);
}

void Optimizer::add_first_parameters(const ParameterList& parameters) {
  if (parameters.is_named() && parameters.empty()) {
    detail::fail<ValueError>(
        "{}: there are no parameters; nn::parameters leaves out those that are frozen or quantized", name_);
  }
  add_parameters(parameters);
}

void Optimizer::add_parameters(const ParameterList& parameters) {
  if (parameters.empty()) return;
  if (!parameters_.empty() && parameters.is_named() != is_named_)
    detail::fail<ValueError>("{}::add_parameters: either all leaves must have names, or none", name_);
  std::unordered_set<const void*> leaves;
  std::unordered_set<std::string> names;
  for (const Parameter& parameter : parameters_) {
    leaves.insert(leaf_identity(*parameter.leaf));
    names.insert(parameter.name);
  }
  std::vector<Parameter> added;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    detail::Node* node = detail::node_of(parameters[i]);
    if (node == nullptr || !node->is_leaf()) {
      detail::fail<GradientError>("{}: {} is not a leaf; pass what require_grad() returns, not a view or result of it",
                                  name_, describe_listed(parameters, i));
    }
    if (!leaves.insert(leaf_identity(parameters[i])).second)
      detail::fail<ValueError>("{}: {} is listed twice", name_, describe_listed(parameters, i));
    std::string name = parameters.is_named() ? parameters.name(i) : std::to_string(parameters_.size() + i);
    if (!names.insert(name).second) detail::fail<ValueError>(R"({}: two leaves are named "{}")", name_, name);
    added.push_back({.name = std::move(name), .leaf = node->shared_handle(parameters[i]), .settings = defaults_});
    run_check(added.back());
  }
  parameters_.insert(parameters_.end(), std::make_move_iterator(added.begin()), std::make_move_iterator(added.end()));
  is_named_ = parameters.is_named();
}

std::vector<std::size_t> Optimizer::indices_of(const char* operation, const ParameterList& leaves) const {
  std::unordered_map<const void*, std::size_t> known;
  for (std::size_t i = 0; i < parameters_.size(); ++i) known[leaf_identity(*parameters_[i].leaf)] = i;
  std::vector<std::size_t> indices;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const auto found = known.find(leaf_identity(leaves[i]));
    if (found == known.end()) {
      detail::fail<ValueError>("{}::{}: {} is not one of the optimizer's leaves; add_parameters adds it", name_,
                               operation, describe_listed(leaves, i));
    }
    indices.push_back(found->second);
  }
  return indices;
}

void Optimizer::check_rate_unchanged(double before, double after) const {
  if (before == after) return;
  detail::fail<ValueError>(
      "{}: a group's learning_rate cannot be set to {}: it is the optimizer's times rate_scale, so set that, or call "
      "set_learning_rate",
      name_, after);
}

void Optimizer::change_settings(const ParameterList* leaves, const SettingsChange& change) {
  std::vector<std::size_t> indices(parameters_.size());
  std::iota(indices.begin(), indices.end(), 0);
  if (leaves != nullptr) indices = indices_of("set_group", *leaves);
  const auto changed_settings = [&](const Settings& old) {
    Settings settings = change(old);
    detail::check_not_negative(name_, "rate_scale", settings.rate_scale);
    return settings;
  };
  std::vector<Parameter> changed;
  for (const std::size_t index : indices) {
    Parameter& parameter = changed.emplace_back(parameters_[index]);
    parameter.settings = changed_settings(parameter.settings);
    run_check(parameter);
    // A count of steps that no buffer has seen would spoil a correction of their bias.
    Progress& progress = parameter.progress;
    if (progress.steps > 0 && adapt_buffers(progress.buffers, initial_buffers(parameter))) {
      progress.steps = 0;
      progress.buffers.clear();
    }
  }
  if (leaves == nullptr) defaults_ = changed_settings(defaults_);
  for (std::size_t i = 0; i < indices.size(); ++i) parameters_[indices[i]] = std::move(changed[i]);
}

}  // namespace kiln
