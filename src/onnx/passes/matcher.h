// Finds trees of nodes in a graph, and replaces each by one node.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "onnx/graph/graph.h"

namespace kiln::onnx {

/// A description of a value by how it is computed. The functions in `terms` make them.
struct Term {
  enum class Sort : std::uint8_t { anything, number, node, choice, name, input };

  Sort sort = Sort::anything;
  /// A node's type, or a name.
  std::string_view text = {};
  /// Copies share them, since a pattern has the same term in many of its choices.
  std::shared_ptr<const std::vector<Term>> parts = {};
  double number = 0;
  bool (*test)(const Node&) = nullptr;
};

namespace terms {

inline Term with_parts(Term term, std::vector<Term> parts) {
  term.parts = std::make_shared<const std::vector<Term>>(std::move(parts));
  return term;
}

inline Term anything() { return {}; }

/// A constant of rank 0 that is `value`, rounded to its dtype.
inline Term number(double value) { return {.sort = Term::Sort::number, .number = value}; }

/// The result of a node whose first inputs are `operands`. Those of Add and Mul may come in either order.
inline Term op(std::string_view type, std::vector<Term> operands, bool (*test)(const Node&) = nullptr) {
  return with_parts({.sort = Term::Sort::node, .text = type, .test = test}, std::move(operands));
}

/// The first of these with which the whole pattern matches.
inline Term either(std::vector<Term> choices) { return with_parts({.sort = Term::Sort::choice}, std::move(choices)); }

/// A name stands for the same value wherever it occurs.
inline Term named(std::string_view name, Term term) {
  return with_parts({.sort = Term::Sort::name, .text = name}, {std::move(term)});
}

/// A named value at which the replaced nodes end. The nodes in `origin` are only looked at, and stay in the graph.
inline Term input(std::string_view name, Term origin = anything()) {
  return with_parts({.sort = Term::Sort::input, .text = name}, {std::move(origin)});
}

}  // namespace terms

struct Match {
  /// `no_value` if the name is in a choice that was not taken.
  ValueId value(std::string_view name) const;
  /// The node that gives a named value, or null.
  const Node* node(std::string_view name) const;

  const Model& model;
  std::map<std::string_view, ValueId> values = {};
  /// The nodes to be replaced. Some may be here twice.
  std::vector<const Node*> nodes = {};
};

struct Pattern {
  /// The type of the new node. It keeps the nodes that it replaces as its graph "original".
  std::string_view type;
  Term result;
  /// The names of the new node's inputs.
  std::vector<std::string_view> inputs;
  /// It sets the new node's attributes, or returns false to reject the match.
  bool (*configure)(const Match&, Attributes&);
};

/// Replaces the matches in one graph, but not one whose intermediate elements are needed elsewhere. The old nodes
/// remain, for `remove_dead_code`.
void replace_matches(Model& model, Graph& graph, std::span<const Pattern> patterns);

}  // namespace kiln::onnx
