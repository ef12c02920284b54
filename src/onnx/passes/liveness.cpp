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

/// A graph drops only what it defines or inherits. What else it reads from outside lives until its node has finished.
class LastUses {
 public:
  explicit LastUses(std::size_t value_count) : awaits_last_use_(value_count), reads_(value_count) {}

  void find(Graph& graph, const std::vector<ValueId>& inherited) {
    std::vector<ValueId> owned = inherited;
    owned.insert(owned.end(), graph.inputs.begin(), graph.inputs.end());
    for (const Node& node : graph.nodes) owned.insert(owned.end(), node.outputs.begin(), node.outputs.end());
    std::erase(owned, no_value);
    for (const ValueId id : owned) awaits_last_use_[id] = true;

    graph.last_uses.clear();
    for (const ValueId id : graph.outputs) claim(id, graph.last_uses);
    for (Node& node : std::views::reverse(graph.nodes)) find_in(node);
    for (const ValueId id : owned) claim(id, graph.last_uses);

    for (Node& node : graph.nodes) {
      // A branch runs at most once, so it inherits the values that nothing needs after it.
      std::vector<ValueId> passed_on;
      if (node.type == "If") passed_on = node.last_uses;
      for (Graph& inner : node.graphs) find(inner, passed_on);
    }
  }

 private:
  void claim(ValueId id, std::vector<ValueId>& last_uses) {
    if (id == no_value || !awaits_last_use_[id]) return;
    awaits_last_use_[id] = false;
    last_uses.push_back(id);
  }

  void find_in(Node& node) {
    for_each_read(node, [&](ValueId id) { ++reads_[id]; });
    node.may_take.clear();
    for (const ValueId id : node.inputs)
      node.may_take.push_back(id != no_value && awaits_last_use_[id] && reads_[id] == 1);
    node.last_uses.clear();
    for (const ValueId id : node.outputs) claim(id, node.last_uses);
    for_each_read(node, [&](ValueId id) {
      claim(id, node.last_uses);
      reads_[id] = 0;
    });
    // The executor searches them for each input, of which Concat may have thousands.
    std::ranges::sort(node.last_uses);
  }

  std::vector<bool> awaits_last_use_;
  std::vector<std::size_t> reads_;
};

}  // namespace

void remove_dead_code(Model& model) {
  std::vector<bool> is_read(model.values.size());
  remove_dead_nodes(model.graph, is_read);
  for (std::size_t id = 0; id < is_read.size(); ++id) {
    if (!is_read[id] && model.values[id].role == ValueRecord::Role::constant) model.values[id].stored = {};
  }
}

void find_last_uses(Model& model) { LastUses(model.values.size()).find(model.graph, {}); }

}  // namespace kiln::onnx
