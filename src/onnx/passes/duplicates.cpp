// Finds the values that are bound to be equal, and makes all their readers read the first.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <unordered_map>

#include "onnx/passes/passes.h"
#include "onnx/runtime/operator.h"

namespace kiln::onnx {
namespace {

constexpr std::int64_t max_merged_elements = 256;

/// Bytes that are equal only for equal things. Floats are compared by their bits, so 0 differs from -0.
class DuplicateKey {
 public:
  template <class T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T>
  void add(T number) {
    bytes_.append(reinterpret_cast<const char*>(&number), sizeof(number));
  }

  template <std::ranges::sized_range List>
  void add(const List& list) {
    add(list.size());
    for (const auto& item : list) add(item);
  }

  void add(const Value& value) {
    const AnyTensor& x = value.tensor;
    if (!x.has_value() || x.size() > max_merged_elements || x.kind() == Complex || x.dtype() == DType::qfloat) {
      is_comparable_ = false;
      return;
    }
    add(x.dtype());
    add(value.narrow);
    add(x.shape());
    if (x.kind() != Float) return add(x.to_vector<std::int64_t>());
    const std::vector<double> elements = x.to_vector<double>();
    // Widening may change the bits of a NaN.
    is_comparable_ &= std::ranges::none_of(elements, [](double element) { return std::isnan(element); });
    add(elements);
  }

  std::optional<std::string> bytes() && { return is_comparable_ ? std::optional(std::move(bytes_)) : std::nullopt; }

 private:
  std::string bytes_;
  bool is_comparable_ = true;
};

std::optional<std::string> key_of_node(const Node& node) {
  if (node.op->is_random || !node.graphs.empty()) return {};
  DuplicateKey key;
  key.add(node.type);
  key.add(node.opset);
  key.add(node.inputs);
  key.add(node.outputs.size());
  for (const ValueId id : node.outputs) key.add(id == no_value);
  for (const auto& [name, attribute] : node.attributes.entries()) {
    key.add(name);
    key.add(attribute.index());
    std::visit([&](const auto& value) { key.add(value); }, attribute);
  }
  return std::move(key).bytes();
}

void merge_constants(const Model& model, std::vector<ValueId>& originals) {
  std::unordered_map<std::string, ValueId> seen;
  for (ValueId id = 0; id < originals.size(); ++id) {
    if (model.constant(id) == nullptr) continue;
    DuplicateKey key;
    key.add(model.values[id].stored);
    if (auto bytes = std::move(key).bytes()) originals[id] = seen.try_emplace(std::move(*bytes), id).first->second;
  }
}

void merge_nodes(Graph& graph, std::vector<ValueId>& originals) {
  std::unordered_map<std::string, std::size_t> seen;
  std::vector<Node> kept;
  for (Node& node : graph.nodes) {
    for (ValueId& id : node.inputs) {
      if (id != no_value) id = originals[id];
    }
    for (Graph& inner : node.graphs) merge_nodes(inner, originals);

    const std::vector<ValueId>* equals = nullptr;
    if (node.type == "Identity" && node.input(0) != no_value && node.outputs.size() == 1) {
      equals = &node.inputs;
    } else if (std::optional<std::string> key = key_of_node(node)) {
      const auto [entry, is_new] = seen.try_emplace(std::move(*key), kept.size());
      if (!is_new) equals = &kept[entry->second].outputs;
    }
    if (equals == nullptr) {
      kept.push_back(std::move(node));
      continue;
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != no_value) originals[node.outputs[i]] = (*equals)[i];
    }
  }
  graph.nodes = std::move(kept);
  for (ValueId& id : graph.outputs) id = originals[id];
}

}  // namespace

void merge_duplicates(Model& model) {
  std::vector<ValueId> originals(model.values.size());
  std::iota(originals.begin(), originals.end(), ValueId{0});
  merge_constants(model, originals);
  merge_nodes(model.graph, originals);
}

}  // namespace kiln::onnx
