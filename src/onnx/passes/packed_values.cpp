#include "onnx/passes/packed_values.h"

#include <algorithm>
#include <utility>

#include "core/dtype/dtype.h"
#include "core/fail.h"
#include "core/tensor/view.h"
#include "onnx/operators/table.h"

namespace kiln::onnx {
namespace {

std::int64_t bytes_held_by(const AnyTensor& x) {
  return x.has_value() ? x.size() * detail::element_size(x.dtype()) : 0;
}

/// How many bytes of stored tensors may be read to make buffers. Each of many nodes may need its own copy of a weight,
/// so the time and memory of loading would otherwise grow with the square of the file's size.
std::int64_t packing_allowance(const Model& model) {
  constexpr std::int64_t spare = 16 << 20;
  constexpr std::int64_t copies = 4;
  // The calls of a function share the memory of its constants.
  std::set<const detail::Block*> seen;
  std::int64_t bytes = 0;
  for (const ValueRecord& value : model.values) {
    const AnyTensor& x = value.stored.tensor;
    if (x.has_value() && seen.insert(detail::view_of(x).storage->block().get()).second) bytes += bytes_held_by(x);
  }
  return spare + copies * bytes;
}

}  // namespace

PackedValues::PackedValues(Model& model)
    : model_(model),
      allowance_(packing_allowance(model)),
      producers_(model.values.size()),
      readers_(model.values.size()),
      is_input_(model.values.size()) {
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
  for (const ValueId id : sources) allowance_ -= bytes_held_by(stored(id).tensor);
  if (allowance_ < 0) return no_value;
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
