#include "onnx/weights.h"

#include <algorithm>
#include <unordered_map>

#include "onnx/runtime/operator.h"

namespace kiln::onnx {

Weights::Weights(Model& model) : model_(model) {
  std::vector<ValueId>& inputs = model.graph.inputs;
  std::unordered_map<ValueId, std::size_t> places;
  for (std::size_t i = 0; i < inputs.size(); ++i) places[inputs[i]] = i;

  for (ValueId id = 0; id < model.values.size(); ++id) {
    const ValueRecord& value = model.values[id];
    if (value.role < ValueRecord::Role::buffer || !tensor_of(id).has_value()) continue;
    Member member{value.name, id};
    if (value.is_in_out_matrix) {
      member.input = places.try_emplace(id, inputs.size()).first->second;
      if (member.input == inputs.size()) inputs.push_back(id);
    }
    if (default_device() != Device::cpu()) tensor_of(id) = tensor_of(id).to(default_device());
    members_.push_back(std::move(member));
  }

  std::vector<bool> is_data(model.values.size());
  std::vector<bool> is_setting(model.values.size());
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Node& node : graph.nodes) {
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] != no_value) (node.op->settings.contains(i) ? is_setting : is_data)[node.inputs[i]] = true;
      }
    }
  });
  for (ValueId id = 0; id < model.values.size(); ++id) {
    const AnyTensor* x = model.constant(id);
    if (x != nullptr && is_data[id] && !is_setting[id] && x->size() > max_host_elements) constants_.push_back(id);
  }
  inputs.insert(inputs.end(), constants_.begin(), constants_.end());
}

void Weights::visit(nn::Visitor& visitor) {
  for (Member& member : members_) {
    if (member.input) {
      visitor.in_out_matrix(member.name, tensor_of(member.id), member.is_transposed);
    } else if (model_.values[member.id].role == ValueRecord::Role::parameter) {
      visitor(member.name, tensor_of(member.id));
    } else {
      visitor.buffer(member.name, tensor_of(member.id));
    }
  }
}

std::optional<Device> Weights::device() const {
  if (members_.empty()) return {};
  return tensor_of(members_.front().id).device();
}

std::optional<DType> Weights::dtype() const {
  for (const Member& member : members_) {
    const DType found = tensor_of(member.id).dtype();
    if (model_.values[member.id].role == ValueRecord::Role::parameter && found != DType::qfloat) return found;
  }
  return {};
}

void Weights::bind(std::vector<Value>& inputs, Device device) const {
  inputs.resize(model_.graph.inputs.size());
  for (const Member& member : members_) {
    if (member.is_transposed && inputs[*member.input].is_empty())
      inputs[*member.input] = tensor_of(member.id).transpose();
  }
  if (device == Device::cpu()) return;
  const std::lock_guard lock(mutex_);
  std::vector<Value>& copies = constants_by_device_[to_string(device)];
  while (copies.size() < constants_.size()) {
    const Value& constant = model_.values[constants_[copies.size()]].stored;
    copies.emplace_back(constant.tensor.to(device), constant.narrow);
  }
  std::ranges::copy_backward(copies, inputs.end());
}

}  // namespace kiln::onnx
