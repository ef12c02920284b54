// A file does not say which of its tensors were trained, so that is inferred from how they are read.
#include <algorithm>
#include <ranges>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/reduction.h"
#include "onnx/passes/outline.h"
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
  /// As the angles of Sin and of Cos, and as a factor of angles that go to both.
  bool by_sine = false;
  bool by_cosine = false;
  bool as_frequencies = false;
  /// How often Mul and Div read it.
  std::size_t scalings = 0;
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

/// Whether the node only moves the elements of its inputs, or converts them.
bool rearranges(const Node& node) {
  constexpr std::string_view types[] = {"Cast",    "Concat",  "Expand",    "Identity",
                                        "Reshape", "Squeeze", "Transpose", "Unsqueeze"};
  return std::ranges::find(types, node.type) != std::end(types);
}

void note_angles(const Node& node, std::vector<ValueUses>& uses) {
  if (node.outputs.empty() || node.outputs[0] == no_value) return;
  const ValueUses result = uses[node.outputs[0]];
  const bool is_product = node.type == "Mul" || node.type == "MatMul" || node.type == "Einsum";
  const bool passes_on = rearranges(node);
  for (const ValueId id : node.inputs) {
    if (id == no_value) continue;
    ValueUses& use = uses[id];
    use.by_sine |= node.type == "Sin" || (passes_on && result.by_sine);
    use.by_cosine |= node.type == "Cos" || (passes_on && result.by_cosine);
    use.as_frequencies |= (is_product && result.by_sine && result.by_cosine) || (passes_on && result.as_frequencies);
  }
}

void note_operands(const Node& node, std::vector<ValueUses>& uses) {
  // An exporter stores equal tensors once, and gives the others by Identity.
  if (node.type == "Identity" && node.input(0) != no_value && !node.outputs.empty() && node.outputs[0] != no_value) {
    ValueUses& use = uses[node.inputs[0]];
    for (const auto flag : {&ValueUses::as_data, &ValueUses::as_statistic, &ValueUses::as_in_out, &ValueUses::as_other,
                            &ValueUses::as_weight})
      use.*flag |= uses[node.outputs[0]].*flag;
    return;
  }
  const bool has_weights = node.type == "MatMul" || node.type == "Gemm" || node.type.starts_with("Conv") ||
                           node.type == "Gather" || node.type == "Transpose";
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == no_value || node.op->settings.contains(i)) continue;
    ValueUses& use = uses[node.inputs[i]];
    const bool is_window = node.type == "STFT" && i == 2;
    (node.op->statistics.contains(i) || is_window ? use.as_statistic : use.as_data) = true;
    (reads_in_out(node, i) ? use.as_in_out : use.as_other) = true;
    use.as_weight |= has_weights;
    if (node.type == "Mul" || node.type == "Div") ++use.scalings;
  }
}

std::vector<ValueUses> uses_of_values(Model& model) {
  std::vector<ValueUses> uses(model.values.size());
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const ValueId id : graph.inputs) (&graph == &model.graph ? uses[id].as_input : uses[id].as_inner_input) = true;
    // A branch may give a weight to the graph around it.
    for (const ValueId id : graph.outputs) uses[id].as_data = uses[id].as_other = true;
    for (const Node& node : std::views::reverse(graph.nodes)) {
      note_operands(node, uses);
      note_angles(node, uses);
    }
  });
  return uses;
}

/// An additive mask holds -infinity, or a number that stands for it.
bool is_additive_mask(const AnyTensor& x) { return min(x).item<double>() <= -10000; }

/// Cosines and sines by position or by frequency, such as the basis of a Fourier transform, start with those of zero.
bool are_sinusoids(const AnyTensor& rows) {
  const auto is_zero_or_one = [](const AnyTensor& x) { return all((x == 0) | (x == 1)).item<bool>(); };
  if (rows.dim(0) < 2 || rows.dim(1) < 2 || !is_zero_or_one(rows.slice(0).slice(0))) return false;
  if (!is_zero_or_one(rows.slice(0)) && !is_zero_or_one(rows.narrow(1, 0, 1))) return false;
  const auto amplitude = max(abs(rows)).item<double>();
  return amplitude > 0.99 && amplitude <= 1 && !is_zero_or_one(abs(rows));
}

/// Whether a float tensor comes from a formula, so that training, quantizing or 16 bits would spoil it.
bool is_fixed_table(const AnyTensor& x, const ValueUses& use) {
  if (x.size() == 0) return false;
  if (use.as_frequencies && x.size() == std::ranges::max(x.shape())) return true;
  const AnyTensor rows = x.reshape({-1, x.dim(-1)});
  // A large weight is not read in full.
  return is_additive_mask(use.as_weight ? rows.slice(0) : x) || are_sinusoids(rows);
}

bool is_short_index(const AnyTensor& x) {
  return (x.dtype() == DType::i64 || x.kind() == Bool) && x.size() <= max_host_elements;
}

/// Those that `inspect_onnx` lists, so that the weights that it gives can be loaded by their names.
std::vector<std::string*> names_of_weights(Model& model) {
  std::vector<std::string*> names;
  for (ValueRecord& value : model.values) {
    const AnyTensor& x = value.stored.tensor;
    if (x.has_value() && (value.role != ValueRecord::Role::constant || (x.rank() > 0 && !is_short_index(x))))
      names.push_back(&value.name);
  }
  return names;
}

}  // namespace

void assign_roles(Model& model) {
  using Role = ValueRecord::Role;
  number_repeated_names(names_of_weights(model));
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
    // The scale of attention is one number for both queries and keys. A trained gain belongs to one node.
    const bool is_number = x.rank() == 0 || (x.size() == 1 && use.scalings > 1);
    if (!use.as_data || is_number || is_short_index(x)) {
      if (!use.as_input && !use.as_inner_input) value.role = Role::constant;
    } else if (x.kind() == Float && value.stored.narrow == ElementType::undefined && !is_fixed_table(x, use)) {
      value.role = Role::parameter;
      value.is_in_out_matrix = x.rank() == 2 && use.as_in_out && !use.as_other && !use.as_inner_input;
    }
  }
}

}  // namespace kiln::onnx
