// Which values are still needed, at each point of a graph.
#include <algorithm>
#include <ranges>

#include "onnx/passes/passes.h"

namespace kiln::onnx {
namespace {

void remove_dead_nodes(Graph& graph, std::vector<bool>& is_read) {
  for (const ValueId id : graph.outputs) is_read[id] = true;
  std::vector<Node> kept;
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::none_of(node.outputs, [&](ValueId id) { return id != no_value && is_read[id]; })) continue;
    for (Graph& inner : node.graphs) remove_dead_nodes(inner, is_read);
    for (const ValueId id : node.inputs) {
      if (id != no_value) is_read[id] = true;
    }
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

}  // namespace

void remove_dead_code(Model& model) {
  std::vector<bool> is_read(model.values.size());
  remove_dead_nodes(model.graph, is_read);
  for (std::size_t id = 0; id < is_read.size(); ++id) {
    if (!is_read[id] && model.values[id].role == ValueRecord::Role::constant) model.values[id].stored = {};
  }
}

void find_last_uses(Model& model) {
  // A graph drops only what it defines. What it reads from outside lives until its node has finished.
  std::vector<bool> awaits_last_use(model.values.size());
  for_each_graph(model.graph, [&](Graph& graph) {
    const auto mark = [&](const std::vector<ValueId>& ids, bool awaits) {
      for (const ValueId id : ids) {
        if (id != no_value) awaits_last_use[id] = awaits;
      }
    };
    mark(graph.inputs, true);
    for (const Node& node : graph.nodes) mark(node.outputs, true);
    mark(graph.outputs, false);
    for (Node& node : std::views::reverse(graph.nodes)) {
      const auto use = [&](ValueId id) {
        if (id == no_value || !awaits_last_use[id]) return;
        awaits_last_use[id] = false;
        node.last_uses.push_back(id);
      };
      node.last_uses.clear();
      std::ranges::for_each(node.outputs, use);
      for_each_read(node, use);
    }
    mark(graph.inputs, false);
  });
}

}  // namespace kiln::onnx
