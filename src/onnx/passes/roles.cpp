// A file does not say which of its tensors were trained, so that is inferred from how they are read.
#include <algorithm>

#include "kiln/reduction.h"
#include "onnx/passes/passes.h"
#include "onnx/runtime/operator.h"

namespace kiln::onnx {
namespace {

struct ValueUses {
  bool as_data = false;
  bool as_statistic = false;
  bool as_input = false;
  bool as_inner_input = false;
  /// As the [in, out] operand of a product, and as anything else.
  bool as_in_out = false;
  bool as_other = false;
  /// By an operator that only a weight is an operand of.
  bool as_weight = false;
};

bool reads_in_out(const Node& node, std::size_t input) {
  if (input != 1) return false;
  if (node.type == "MatMul") return true;
  const auto& entries = node.attributes.entries();
  return node.type == "Gemm" && std::ranges::none_of(entries, [](const Attributes::Entry& entry) {
           const auto* flag = std::get_if<std::int64_t>(&entry.second);
           return entry.first == "transB" && flag != nullptr && *flag != 0;
         });
}

std::vector<ValueUses> uses_of_values(Model& model) {
  std::vector<ValueUses> uses(model.values.size());
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const ValueId id : graph.inputs) (&graph == &model.graph ? uses[id].as_input : uses[id].as_inner_input) = true;
    for (const Node& node : graph.nodes) {
      const bool has_weights = node.type == "MatMul" || node.type == "Gemm" || node.type.starts_with("Conv") ||
                               node.type == "Gather" || node.type == "Transpose";
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == no_value || node.op->settings.contains(i)) continue;
        ValueUses& use = uses[node.inputs[i]];
        (node.op->statistics.contains(i) ? use.as_statistic : use.as_data) = true;
        (reads_in_out(node, i) ? use.as_in_out : use.as_other) = true;
        use.as_weight |= has_weights;
      }
    }
  });
  return uses;
}

/// An additive mask holds -infinity, or the lowest number of its dtype. It can be neither trained nor quantized.
bool is_additive_mask(const AnyTensor& x) { return x.size() > 0 && min(x).item<double>() <= -65504; }

}  // namespace

void assign_roles(Model& model) {
  using Role = ValueRecord::Role;
  const std::vector<ValueUses> uses = uses_of_values(model);
  // Some exporters write every weight as a Constant node.
  const bool has_initializers = std::ranges::any_of(model.values, [](const ValueRecord& value) {
    return value.role == Role::buffer && value.stored.tensor.dtype() != DType::i64;
  });
  for (std::size_t id = 0; id < uses.size(); ++id) {
    ValueRecord& value = model.values[id];
    const ValueUses& use = uses[id];
    const AnyTensor& x = value.stored.tensor;
    if (!x.has_value()) continue;
    if (!has_initializers && x.size() > max_host_elements) value.role = Role::buffer;
    if (value.role != Role::buffer || use.as_statistic) continue;
    const bool is_index = (x.dtype() == DType::i64 || x.kind() == Bool) && x.size() <= max_host_elements;
    if (!use.as_data || x.rank() == 0 || is_index) {
      if (!use.as_input && !use.as_inner_input) value.role = Role::constant;
    } else if (x.kind() == Float && value.stored.narrow == ElementType::undefined &&
               (use.as_weight || !is_additive_mask(x))) {
      value.role = Role::parameter;
      value.is_in_out_matrix = x.rank() == 2 && use.as_in_out && !use.as_other && !use.as_inner_input;
    }
  }
}

}  // namespace kiln::onnx
