// Decides for each node that gives codes whether they can travel as floats, which a gradient needs.
#include <algorithm>
#include <ranges>

#include "onnx/operators/codes.h"
#include "onnx/passes/passes.h"

namespace kiln::onnx {
namespace {

/// What the readers of a value ask of it, if it is integers.
struct CodeDemands {
  bool integers = false;
  bool gradient = false;

  void add(CodeDemands other) {
    integers |= other.integers;
    gradient |= other.gradient;
  }
};

bool has_type_among(const Node& node, std::initializer_list<std::string_view> types) {
  return std::ranges::find(types, node.type) != types.end();
}

bool gives_codes(const Node& node) {
  return node.type.starts_with("QLinear") || node.type.starts_with("com.microsoft.QLinear") ||
         has_type_among(node, {"QuantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "ConvInteger",
                               "com.microsoft.QuantizeLinear", "com.microsoft.QGemm"});
}

bool takes_float_codes(const Node& node) {
  if (node.type == "Cast") {
    const std::optional<DType> dtype = holding_dtype(element_type(node.attributes.integer("to", 0)));
    return dtype && kind_of(*dtype) == Float;
  }
  return gives_codes(node) ||
         has_type_among(node, {"DequantizeLinear", "com.microsoft.DequantizeLinear",
                               "com.microsoft.MatMulIntegerToFloat", "kiln.PackedMatMul", "kiln.PackedConv"});
}

/// Whether each element of the results is one of this input's, or a constant.
bool passes_elements_on(const Node& node, std::size_t input) {
  if (has_type_among(node, {"Concat", "Max", "Min"})) return true;
  if (node.type == "Where") return input != 0;
  if (node.type == "Resize") return input == 0 && node.attributes.text("mode", "nearest") == "nearest";
  return input == 0 && has_type_among(node, {"Clip", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity",
                                             "MaxPool", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape", "Slice",
                                             "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"});
}

CodeDemands demands_of(const Node& node, std::size_t input, CodeDemands of_results) {
  if (has_type_among(node, {"Shape", "Size", "ArgMax", "ArgMin"})) return {};
  try {
    if (takes_float_codes(node)) return {.gradient = true};
    if (passes_elements_on(node, input)) return of_results;
  } catch (const Error&) {
    return {true, true};  // An attribute has the wrong type, which the node reports if it runs.
  }
  return {true, true};
}

void trace_demands(Graph& graph, CodeDemands of_outputs, std::vector<CodeDemands>& demands) {
  for (const ValueId id : graph.outputs) demands[id].add(of_outputs);
  for (Node& node : std::views::reverse(graph.nodes)) {
    for (Graph& inner : node.graphs) trace_demands(inner, {true, true}, demands);
    if (gives_codes(node) && !node.outputs.empty()) {
      const CodeDemands own = node.outputs[0] != no_value ? demands[node.outputs[0]] : CodeDemands();
      const TrackedCodes handling = !own.integers  ? TrackedCodes::carried
                                    : own.gradient ? TrackedCodes::refused
                                                   : TrackedCodes::dropped;
      node.attributes.set(tracked_codes_attribute, static_cast<std::int64_t>(handling));
    }
    CodeDemands of_results;
    for (const ValueId id : node.outputs) {
      if (id != no_value) of_results.add(demands[id]);
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != no_value) demands[node.inputs[i]].add(demands_of(node, i, of_results));
    }
  }
}

}  // namespace

void trace_code_gradients(Model& model) {
  bool has_codes = false;
  for_each_graph(model.graph, [&](const Graph& graph) { has_codes |= std::ranges::any_of(graph.nodes, gives_codes); });
  if (!has_codes) return;
  std::vector<CodeDemands> demands(model.values.size());
  trace_demands(model.graph, {.integers = true}, demands);
}

}  // namespace kiln::onnx
