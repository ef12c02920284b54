#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/passes/passes.h"
#include "onnx/runtime/executor.h"
#include "onnx/runtime/operator.h"

namespace kiln::onnx {
namespace {

/// The most elements in an input or a result that is folded. It bounds the time and memory of loading by the number of
/// nodes.
constexpr std::int64_t max_folded_elements = 256;

bool is_small(const Value& value) {
  if (!value.tensor.has_value()) return false;
  // An empty tensor may still have a long axis, which a reduction would fill.
  std::int64_t count = 1;
  for (const std::int64_t size : value.tensor.shape()) count *= std::max<std::int64_t>(size, 1);
  return count <= max_folded_elements;
}

/// Whether the inputs, which are small constants, would still be few if they were broadcast against each other.
bool broadcast_is_small(const Model& model, const Node& node) {
  std::array<std::int64_t, max_rank> sizes = {};
  for (const ValueId id : node.inputs) {
    const AnyTensor* x = model.constant(id);
    for (int axis = 0; x != nullptr && axis < x->rank(); ++axis) {
      std::int64_t& size = sizes[static_cast<std::size_t>(axis)];
      size = std::max(size, x->dim(-1 - axis));
    }
  }
  double count = 1;
  for (const std::int64_t size : sizes) count *= std::max(static_cast<double>(size), 1.0);
  return count <= max_folded_elements * max_folded_elements;
}

bool can_fold(const Model& model, const Node& node) {
  if (node.op->folding == Folding::never || node.op->is_random) return false;
  double product = 1;
  std::int64_t elements = 0;
  for (const ValueId id : node.inputs) {
    if (id == no_value) continue;
    const AnyTensor* x = model.constant(id);
    if (x == nullptr || !is_small(*x)) return false;
    // A node such as Concat has any number of inputs.
    elements += x->size();
    if (elements > 4 * max_folded_elements) return false;
    if (node.op->folding != Folding::if_values_are_small) continue;
    if (x->kind() != Int) return false;
    for (const double element : x->to_vector<double>()) product *= std::max(std::abs(element), 1.0);
  }
  return product <= max_folded_elements && broadcast_is_small(model, node);
}

bool fold(Model& model, Executor& executor, const Node& node) {
  try {
    std::vector<Value> results = executor.call(node);
    if (!std::ranges::all_of(results, is_small)) return false;
    for (Value& result : results) result.tensor = result.tensor.clone().eval();
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (node.outputs[i] == no_value) continue;
      model.values[node.outputs[i]].role = ValueRecord::Role::constant;
      model.values[node.outputs[i]].stored = std::move(results[i]);
    }
    return true;
  } catch (const Error&) {
    return false;  // The node may be in a branch that never runs. If it does run, it throws then.
  }
}

void fold_graph(Model& model, Executor& executor, Graph& graph) {
  std::vector<Node> kept;
  for (Node& node : graph.nodes) {
    for (Graph& inner : node.graphs) fold_graph(model, executor, inner);
    if (!can_fold(model, node) || !fold(model, executor, node)) kept.push_back(std::move(node));
  }
  graph.nodes = std::move(kept);
}

}  // namespace

void fold_constants(Model& model) {
  const OnnxRunOptions options;
  Executor executor(model, Device::cpu(), options);
  fold_graph(model, executor, model.graph);
}

}  // namespace kiln::onnx
