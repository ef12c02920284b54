#include "onnx/passes/passes.h"
#include "onnx/runtime/operator.h"

namespace kiln::onnx {

void assign_roles(Model& model) {
  using Role = ValueRecord::Role;
  struct Uses {
    bool as_data = false;
    bool as_statistic = false;
    bool as_input = false;
  };
  std::vector<Uses> uses(model.values.size());
  for_each_graph(model.graph, [&](Graph& graph) {
    for (const ValueId id : graph.inputs) uses[id].as_input = true;
    for (const Node& node : graph.nodes) {
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == no_value || node.op->settings.contains(i)) continue;
        Uses& use = uses[node.inputs[i]];
        (node.op->statistics.contains(i) ? use.as_statistic : use.as_data) = true;
      }
    }
  });
  for (std::size_t id = 0; id < uses.size(); ++id) {
    ValueRecord& value = model.values[id];
    if (value.role != Role::buffer || uses[id].as_statistic) continue;
    const AnyTensor& x = value.stored.tensor;
    const bool is_index = (x.dtype() == DType::i64 || x.kind() == Bool) && x.size() <= 64;
    if (!uses[id].as_data || x.rank() == 0 || is_index) {
      if (!uses[id].as_input) value.role = Role::constant;
    } else if (x.kind() == Float && value.stored.narrow == ElementType::undefined) {
      value.role = Role::parameter;
    }
  }
}

}  // namespace kiln::onnx
