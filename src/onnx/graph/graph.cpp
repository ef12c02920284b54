#include "onnx/graph/graph.h"

#include <algorithm>

#include "io/common/errors.h"

namespace kiln::onnx {

const Graph& Node::graph(std::string_view attribute) const {
  const auto found = std::ranges::find(graphs, attribute, &Graph::name);
  if (found == graphs.end()) detail::fail<ValueError>("the attribute {} is missing", attribute);
  return *found;
}

ValueId Model::add_value(ValueRecord record) {
  values.push_back(std::move(record));
  return static_cast<ValueId>(values.size() - 1);
}

const AnyTensor* Model::constant(ValueId id) const {
  if (id == no_value || values[id].role != ValueRecord::Role::constant) return nullptr;
  return values[id].stored.tensor.has_value() ? &values[id].stored.tensor : nullptr;
}

void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit) {
  for (Node& node : graph.nodes) {
    for (Graph& inner : node.graphs) for_each_graph(inner, visit);
  }
  visit(graph);
}

void for_each_read(const Node& node, const std::function<void(ValueId)>& visit) {
  for (const ValueId id : node.inputs) {
    if (id != no_value) visit(id);
  }
  for (const Graph& graph : node.graphs) {
    for (const Node& inner : graph.nodes) for_each_read(inner, visit);
    for (const ValueId id : graph.outputs) visit(id);
  }
}

void replace_each_read(Node& node, const std::function<ValueId(ValueId)>& replace) {
  for (ValueId& id : node.inputs) {
    if (id != no_value) id = replace(id);
  }
  for (Graph& graph : node.graphs) {
    for (Node& inner : graph.nodes) replace_each_read(inner, replace);
    for (ValueId& id : graph.outputs) id = replace(id);
  }
}

std::string describe(const Model& model, const Node& node) {
  const std::string type = detail::io::escaped(node.type);
  if (!node.name.empty()) return fmt::format("node {} ({})", detail::io::in_quotes(node.name), type);
  if (node.outputs.empty() || node.outputs[0] == no_value) return fmt::format("a node ({})", type);
  return fmt::format("the node that gives {} ({})", detail::io::in_quotes(model.values[node.outputs[0]].name), type);
}

}  // namespace kiln::onnx
