#include "onnx/passes/matcher.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>
#include <set>
#include <unordered_map>

#include "kiln/dtype_info.h"
#include "onnx/operators/table.h"

namespace kiln::onnx {
namespace {

bool is_rounding_of(const AnyTensor* x, double value) {
  if (x == nullptr || x->rank() != 0 || (x->kind() != Float && x->kind() != Int)) return false;
  const double error = std::abs(x->item<double>() - value);
  return error == 0 || (x->kind() == Float && error < std::abs(value) * finfo(x->dtype()).eps / 2);
}

/// A search that backtracks: each step calls `rest` for the remainder of the pattern, and undoes itself if that fails.
class PatternMatcher {
 public:
  PatternMatcher(Model& model, const Graph& graph) : model_(model), match_{model} {
    for (const ValueId id : graph.outputs) ++reads_[id];
    for (const Node& node : graph.nodes) {
      if (node.outputs.size() == 1 && node.outputs[0] != no_value) producers_[node.outputs[0]] = &node;
      // Pending elements are never computed for the sake of their shape.
      if (node.type != "Shape") for_each_read(node, [&](ValueId id) { ++reads_[id]; });
    }
  }

  /// Replaces `root`, unless it is a part of an earlier match.
  void try_pattern(const Pattern& pattern, Node& root) {
    if (root.outputs.size() != 1 || root.outputs[0] == no_value || replaced_.contains(&root)) return;
    Attributes attributes;
    const bool is_found = matches(pattern.result, root.outputs[0], true, [&] {
      attributes = {};
      return is_closed(root) && pattern.configure(match_, attributes);
    });
    if (!is_found) return;

    Node node = {.name = root.name,
                 .type = std::string(pattern.type),
                 .opset = 1,
                 .op = find_operator(pattern.type, 1),
                 .outputs = root.outputs,
                 .attributes = std::move(attributes),
                 .graphs = {copy_of_match()}};
    for (const std::string_view name : pattern.inputs) node.inputs.push_back(match_.value(name));
    root = std::move(node);
    replaced_.insert(match_.nodes.begin(), match_.nodes.end());
    match_.nodes.clear();
    match_.values.clear();
  }

 private:
  using Rest = std::function<bool()>;

  bool matches(const Term& term, ValueId id, bool replaces, const Rest& rest) {
    if (id == no_value) return false;
    switch (term.sort) {
      case Term::Sort::anything:
        return rest();
      case Term::Sort::number:
        return is_rounding_of(model_.constant(id), term.number) && rest();
      case Term::Sort::node:
        return matches_node(term, id, replaces, rest);
      case Term::Sort::choice:
        return std::ranges::any_of(*term.parts, [&](const Term& part) { return matches(part, id, replaces, rest); });
      case Term::Sort::name:
      case Term::Sort::input:
        break;
    }
    const auto [entry, is_new] = match_.values.emplace(term.text, id);
    if (!is_new) return entry->second == id && rest();
    if (matches(term.parts->front(), id, replaces && term.sort == Term::Sort::name, rest)) return true;
    match_.values.erase(entry);
    return false;
  }

  bool matches_node(const Term& term, ValueId id, bool replaces, const Rest& rest) {
    const auto producer = producers_.find(id);
    if (producer == producers_.end()) return false;
    const Node& node = *producer->second;
    if (node.type != term.text || (term.test != nullptr && !term.test(node))) return false;
    if (replaces) match_.nodes.push_back(&node);
    const bool commutes = node.type == "Add" || node.type == "Mul";
    if (matches_operands(*term.parts, node, 0, 0, replaces, rest)) return true;
    if (commutes && matches_operands(*term.parts, node, 0, 1, replaces, rest)) return true;
    if (replaces) match_.nodes.pop_back();
    return false;
  }

  /// The operands from `first` on. If `swap` is 1, the first two inputs change places.
  bool matches_operands(const std::vector<Term>& operands, const Node& node, std::size_t first, std::size_t swap,
                        bool replaces, const Rest& rest) {
    if (first == operands.size()) return rest();
    return matches(operands[first], node.input(first ^ swap), replaces,
                   [&] { return matches_operands(operands, node, first + 1, swap, replaces, rest); });
  }

  /// In the order of the graph.
  std::set<const Node*> matched_nodes() const { return {match_.nodes.begin(), match_.nodes.end()}; }

  /// Whether only the nodes of the match read its intermediates.
  bool is_closed(const Node& root) {
    const std::set<const Node*> nodes = matched_nodes();
    return std::ranges::all_of(nodes, [&](const Node* node) {
      std::int64_t reads = 0;
      for (const Node* reader : nodes) reads += std::ranges::count(reader->inputs, node->outputs[0]);
      return node == &root || reads == reads_[node->outputs[0]];
    });
  }

  /// Its nodes read the values of the outer graph, and give new ones.
  Graph copy_of_match() {
    Graph graph;
    graph.name = "original";
    std::map<ValueId, ValueId> copies;
    for (const Node* node : matched_nodes()) {
      Node& copy = graph.nodes.emplace_back(*node);
      replace_each_read(copy, [&](ValueId id) { return copies.contains(id) ? copies.at(id) : id; });
      copy.outputs[0] = copies[node->outputs[0]] = model_.add_value({.name = model_.values[node->outputs[0]].name});
    }
    graph.outputs = graph.nodes.back().outputs;
    return graph;
  }

  Model& model_;
  Match match_;
  std::unordered_map<ValueId, const Node*> producers_;
  std::unordered_map<ValueId, std::int64_t> reads_;
  std::set<const Node*> replaced_;
};

}  // namespace

ValueId Match::value(std::string_view name) const {
  const auto found = values.find(name);
  return found != values.end() ? found->second : no_value;
}

const Node* Match::node(std::string_view name) const {
  const auto found = std::ranges::find(nodes, value(name), [](const Node* node) { return node->outputs[0]; });
  return found != nodes.end() ? *found : nullptr;
}

void replace_matches(Model& model, Graph& graph, std::span<const Pattern> patterns) {
  PatternMatcher matcher(model, graph);
  // From the end, a pattern is found with all its optional last steps.
  for (Node& node : std::views::reverse(graph.nodes)) {
    for (const Pattern& pattern : patterns) matcher.try_pattern(pattern, node);
  }
}

}  // namespace kiln::onnx
