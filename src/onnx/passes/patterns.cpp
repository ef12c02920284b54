// What exporters write for the operations that Kiln has a faster kernel for. operators/patterns.cpp runs them.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "onnx/passes/matcher.h"
#include "onnx/passes/passes.h"

namespace kiln::onnx {
namespace terms {
namespace {

Term add(const Term& a, const Term& b) { return op("Add", {a, b}); }
Term mul(const Term& a, const Term& b) { return op("Mul", {a, b}); }
Term div(const Term& a, const Term& b) { return op("Div", {a, b}); }

Term product(const Term& a, const Term& b, const Term& c) {
  return either({mul(mul(a, b), c), mul(mul(a, c), b), mul(mul(b, c), a)});
}

/// `x`, perhaps as the first input of a node of this type.
Term perhaps(std::string_view type, const Term& x) { return either({op(type, {x}), x}); }

/// An attribute of the wrong type matches nothing, and is reported when its node runs.
template <class T>
T attribute_or(const Node& node, std::string_view name, const T& otherwise, const T& malformed) {
  const auto& entries = node.attributes.entries();
  const auto found = std::ranges::find(entries, name, &Attributes::Entry::first);
  if (found == entries.end()) return otherwise;
  return std::holds_alternative<T>(found->second) ? std::get<T>(found->second) : malformed;
}

/// The axes of a ReduceMean that keeps them, or none if they are not known.
Integers kept_axes(const Model& model, const Node& node) {
  if (attribute_or<std::int64_t>(node, "keepdims", 1, 0) == 0) return {};
  const AnyTensor* axes = model.constant(node.input(1));
  if (axes != nullptr && axes->kind() == Int) return axes->to_vector<std::int64_t>();
  return attribute_or<Integers>(node, "axes", {}, {});
}

bool configure_norm(const Match& match, Attributes& attributes) {
  const Integers axes = kept_axes(match.model, *match.node("variance"));
  const Node* mean = match.node("mean");
  if (axes.empty() || (mean != nullptr && kept_axes(match.model, *mean) != axes)) return false;
  const AnyTensor* epsilon = match.model.constant(match.value("epsilon"));
  if (epsilon == nullptr || epsilon->rank() != 0 || epsilon->kind() != Float) return false;
  const auto narrowed = epsilon->item<float>();
  attributes.set("axes", axes);
  attributes.set("epsilon", Value(*epsilon));
  return narrowed > 0 && std::isfinite(narrowed);
}

/// `x / sqrt(mean(x * x) + epsilon)`, perhaps times a weight.
Term scaled_by_root_mean_square(const Term& x) {
  const Term square = either({op("Pow", {x, number(2)}), mul(x, x)});
  const Term sum = add(named("variance", op("ReduceMean", {square})), input("epsilon"));
  const Term root = op("Sqrt", {sum});
  const Term inverse = either({div(number(1), root), op("Reciprocal", {root}), op("Pow", {sum, number(-0.5)})});
  const Term normalized = either({div(x, root), mul(x, inverse)});
  return either({mul(normalized, input("weight")), normalized});
}

Pattern layer_norm_pattern() {
  const Term x = input("x");
  const Term scaled = scaled_by_root_mean_square(op("Sub", {x, named("mean", op("ReduceMean", {x}))}));
  return {"kiln.LayerNorm", either({add(scaled, input("bias")), scaled}), {"x", "weight", "bias"}, configure_norm};
}

Pattern rms_norm_pattern() {
  return {"kiln.RmsNorm", scaled_by_root_mean_square(input("x")), {"x", "weight"}, configure_norm};
}

Pattern gelu_pattern() {
  const Term x = input("x");
  const Term erf = op("Erf", {either({div(x, number(std::numbers::sqrt2)), mul(x, number(std::sqrt(0.5)))})});
  const Term slope = number(std::sqrt(2 / std::numbers::pi));
  const Term bend = number(0.044715);
  const Term cube = either({op("Pow", {x, number(3)}), mul(x, mul(x, x))});
  const Term cubic =
      either({mul(slope, add(x, mul(bend, cube))), product(slope, x, add(number(1), product(bend, x, x)))});
  const Term gate = add(either({erf, named("tanh", op("Tanh", {cubic}))}), number(1));
  return {"kiln.Gelu", product(x, gate, number(0.5)), {"x"}, [](const Match& match, Attributes& attributes) {
            attributes.set("tanh", std::int64_t{match.node("tanh") != nullptr});
            return true;
          }};
}

bool swaps_last_axes(const Node& node) {
  Integers order = attribute_or<Integers>(node, "perm", {}, {});
  if (order.size() < 2) return false;
  std::swap(order.back(), order[order.size() - 2]);
  return std::ranges::is_sorted(order) && order[0] == 0;
}

bool configure_attention(const Match& match, Attributes& attributes) {
  const Node& softmax = *match.node("weights");
  attributes.set("axis", attribute_or<std::int64_t>(softmax, "axis", softmax.opset < 13 ? 1 : -1, 0));
  attributes.set("zeroes_nan", std::int64_t{match.node("is_nan") != nullptr});
  // The last cast comes first.
  Integers casts;
  for (const Node* node : match.nodes) {
    if (node->type == "Cast") casts.push_back(attribute_or<std::int64_t>(*node, "to", 0, 0));
  }
  attributes.set("casts", casts);
  return true;
}

Pattern attention_pattern() {
  const auto heads = [](std::string_view name, std::string_view expanded, std::string_view grouped) {
    return input(name, either({op("Reshape", {input(expanded, op("Expand", {input(grouped)}))}), anything()}));
  };
  // To transpose keys of an unknown rank, an exporter merges their leading axes, and then splits them again.
  const Term rows = heads("keys", "expanded_keys", "grouped_keys");
  const Term merged = op("Transpose", {input("merged_keys", op("Reshape", {rows}))}, swaps_last_axes);
  const Term columns =
      input("columns", either({op("Transpose", {rows}, swaps_last_axes), op("Reshape", {merged}), anything()}));
  const Term queries = input("queries");
  const Term products =
      op("MatMul", {either({mul(queries, input("query_factor")), div(queries, input("query_divisor")), queries}),
                    either({mul(columns, input("key_factor")), columns})});
  const Term scaled = either({mul(products, input("factor")), div(products, input("divisor")), products});
  const Term filled = either({op("Where", {input("visible"), perhaps("Cast", scaled), input("fill")}),
                              op("Where", {input("hidden"), input("fill"), scaled}), scaled});
  const Term weights = named("weights", op("Softmax", {perhaps("Cast", either({add(filled, input("bias")), filled}))}));
  const Term guarded = either({op("Where", {named("is_nan", op("IsNaN", {weights})), number(0), weights}), weights});
  return {
      "kiln.Attention",
      op("MatMul", {perhaps("Cast", perhaps("Cast", guarded)), heads("values", "expanded_values", "grouped_values")}),
      {"queries", "query_factor", "query_divisor", "columns", "key_factor", "factor", "divisor", "bias", "visible",
       "hidden", "fill", "merged_keys", "keys", "expanded_keys", "grouped_keys", "values", "expanded_values",
       "grouped_values"},
      configure_attention};
}

std::vector<Pattern> all_patterns() {
  return {layer_norm_pattern(), rms_norm_pattern(), gelu_pattern(), attention_pattern()};
}

}  // namespace
}  // namespace terms

void replace_patterns(Model& model) {
  static const std::vector<Pattern> patterns = terms::all_patterns();
  for_each_graph(model.graph, [&](Graph& graph) { replace_matches(model, graph, patterns); });
}

}  // namespace kiln::onnx
