#include "onnx/passes/packed_values.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "onnx/operators/table.h"

namespace kiln::onnx {

PackedValues::PackedValues(Model& model)
    : model_(model), producers_(model.values.size()), readers_(model.values.size()), is_input_(model.values.size()) {
  for_each_graph(model.graph, [&](Graph& graph) {
    for (const ValueId id : graph.inputs) is_input_[id] = true;
    for (const ValueId id : graph.outputs) ++readers_[id];
    for (Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) {
        if (id != no_value) ++readers_[id];
      }
      for (const ValueId id : node.outputs) {
        if (id != no_value) producers_[id] = &node;
      }
    }
  });
}

const Node* PackedValues::producer(ValueId id, std::string_view type) const {
  const Node* node = producer(id);
  if (node == nullptr || node->outputs[0] != id) return nullptr;
  constexpr std::string_view contrib = "com.microsoft.";
  return std::string_view(node->type).substr(node->type.starts_with(contrib) ? contrib.size() : 0) == type ? node
                                                                                                           : nullptr;
}

bool PackedValues::is_stored(ValueId id) const {
  return id < is_input_.size() && !is_input_[id] && model_.values[id].stored.tensor.has_value();
}

const Value& PackedValues::stored(ValueId id) const {
  static const Value left_out;
  return id == no_value ? left_out : model_.values[id].stored;
}

ValueId PackedValues::buffer(const std::vector<ValueId>& sources, const Integers& settings, std::string_view suffix,
                             const std::function<AnyTensor()>& make) {
  if (!is_stored(sources[0]) ||
      !std::ranges::all_of(sources, [&](ValueId id) { return id == no_value || is_stored(id); }))
    return no_value;
  const auto [entry, is_new] = buffers_.try_emplace({sources, settings, suffix}, no_value);
  if (!is_new) return entry->second;
  AnyTensor made = make();
  if (!made.has_value()) return no_value;

  if (names_.empty()) {
    for (const ValueRecord& value : model_.values) names_.insert(value.name);
  }
  const std::string plain = fmt::format("{}_{}", model_.values[sources[0]].name, suffix);
  std::string name = plain;
  while (!names_.insert(name).second) name = fmt::format("{}_{}", plain, ++last_numbers_[plain] + 1);
  readers_.push_back(0);
  entry->second = model_.add_value({.name = name, .role = ValueRecord::Role::buffer, .stored = std::move(made)});
  return entry->second;
}

void PackedValues::rewire(Node& node, std::vector<ValueId> inputs) {
  for (const ValueId id : inputs) {
    if (id != no_value) ++readers_[id];
  }
  release(std::exchange(node.inputs, std::move(inputs)));
}

void PackedValues::replace(Node& node, std::string_view type, std::vector<ValueId> inputs, Attributes attributes) {
  node.type = type;
  node.opset = 1;
  node.op = find_operator(type, node.opset);
  node.attributes = std::move(attributes);
  rewire(node, std::move(inputs));
}

void PackedValues::release(std::vector<ValueId> ids) {
  while (!ids.empty()) {
    const ValueId id = ids.back();
    ids.pop_back();
    if (id == no_value || --readers_[id] > 0 || id >= producers_.size()) continue;
    if (is_stored(id)) {
      model_.values[id].role = ValueRecord::Role::constant;
      model_.values[id].stored = {};
    }
    Node* node = producers_[id];
    if (node == nullptr || node->outputs.size() != 1 || !node->graphs.empty()) continue;
    ids.insert(ids.end(), node->inputs.begin(), node->inputs.end());
    node->inputs.clear();
    node->type.clear();
  }
}

}  // namespace kiln::onnx
