#include "onnx/inputs.h"

#include <algorithm>

#include "io/common/errors.h"
#include "kiln/comparison.h"
#include "kiln/reduction.h"

namespace kiln {

std::string to_string(const OnnxValueInfo& info) {
  if (!info.dtype) return info.stored_type;
  std::string text = (info.is_sequence ? "sequence of " : "") + to_string(*info.dtype);
  if (!info.shape) return text;
  text += " [";
  for (const OnnxSize& size : *info.shape) {
    if (&size != info.shape->data()) text += ", ";
    text += size.value ? std::to_string(*size.value) : size.name.empty() ? "?" : detail::io::escaped(size.name);
  }
  return text + "]";
}

namespace onnx {
namespace {

bool has_declared_shape(const AnyTensor& x, const OnnxValueInfo& info) {
  return !info.shape || std::ranges::equal(x.shape(), *info.shape, [](std::int64_t size, const OnnxSize& declared) {
    return declared.value.value_or(size) == size;
  });
}

template <class E>
[[noreturn]] void fail_input(const OnnxValueInfo& info, const std::string& given) {
  detail::fail<E>("OnnxModel: the input {} is {}, and must be {}", detail::io::in_quotes(info.name), given, info);
}

AnyTensor checked_tensor(const OnnxValueInfo& info, AnyTensor x, const Placement& placement) {
  if (!x.has_value()) fail_input<ValueError>(info, "a tensor with no value");
  const auto given = [&] { return fmt::format("{} {}", to_string(x.dtype()), to_string(x.shape())); };
  if (info.dtype && x.kind() != kind_of(*info.dtype)) fail_input<TypeError>(info, given());
  if (!has_declared_shape(x, info)) fail_input<ShapeError>(info, given());
  if (info.dtype && x.dtype() != info.dtype && x.dtype() != placement.dtype) {
    const AnyTensor converted = x.to(*info.dtype);
    if (x.kind() == Int && any((converted.to(x.dtype()) != x) | ((converted < 0) != (x < 0))))
      fail_input<ValueError>(info, given() + " with values that do not fit");
    x = converted;
  }
  return moved_to(std::move(x), placement.device).tensor;
}

Value checked_input(const ValueInfoProto& declared, const OnnxValue& given, const Placement& placement) {
  const OnnxValueInfo& info = declared.info;
  if (const auto* x = std::get_if<AnyTensor>(&given)) {
    if (info.is_sequence) fail_input<TypeError>(info, "a tensor");
    return {checked_tensor(info, *x, placement), declared.type};
  }
  if (const auto* tensors = std::get_if<Sequence>(&given)) {
    if (!info.is_sequence) fail_input<TypeError>(info, "a sequence");
    Sequence checked;
    for (const AnyTensor& x : *tensors) checked.push_back(checked_tensor(info, x, placement));
    return Value(std::move(checked));
  }
  if (!info.is_optional) fail_input<ValueError>(info, "missing");
  return {};
}

}  // namespace

std::vector<ValueInfoProto> declared_inputs(const ModelProto& file, const Model& model) {
  std::map<std::string_view, const ValueInfoProto*> by_name;
  for (const ValueInfoProto& input : file.graph.inputs) by_name[input.info.name] = &input;
  std::vector<ValueInfoProto> declared;
  for (const ValueId id : model.graph.inputs) {
    const ValueRecord& value = model.values[id];
    declared.emplace_back(*by_name.at(value.name)).info.is_optional |= value.role != ValueRecord::Role::computed;
  }
  return declared;
}

Device device_of(const std::map<std::string, OnnxValue>& inputs) {
  for (const auto& [name, value] : inputs) {
    const auto* tensors = std::get_if<Sequence>(&value);
    const AnyTensor* x = tensors != nullptr && !tensors->empty() ? tensors->data() : std::get_if<AnyTensor>(&value);
    if (x != nullptr && x->has_value() && x->device() != Device::cpu()) return x->device();
  }
  return inputs.empty() ? default_device() : Device::cpu();
}

Value moved_to(Value value, Device device) {
  if (value.sequence != nullptr) {
    Sequence tensors;
    for (const AnyTensor& x : *value.sequence) tensors.push_back(moved_to(x, device).tensor);
    return Value(std::move(tensors));
  }
  if (value.tensor.has_value() && value.tensor.device() != device) value.tensor = value.tensor.to(device);
  return value;
}

std::vector<Value> checked_inputs(const std::vector<ValueInfoProto>& declared,
                                  const std::map<std::string, OnnxValue>& given, const Placement& placement) {
  const auto is_given = [&](const ValueInfoProto& input) { return given.contains(input.info.name); };
  if (std::ranges::count_if(declared, is_given) != std::ssize(given)) {
    std::string names;
    for (const ValueInfoProto& input : declared)
      names += (names.empty() ? "" : ", ") + detail::io::in_quotes(input.info.name);
    for (const auto& entry : given) {
      if (std::ranges::any_of(declared, [&](const ValueInfoProto& input) { return input.info.name == entry.first; }))
        continue;
      detail::fail<ValueError>("OnnxModel: there is no input {}; the model takes {}",
                               detail::io::in_quotes(entry.first), names.empty() ? "none" : names);
    }
  }
  std::vector<Value> inputs;
  for (const ValueInfoProto& input : declared) {
    const auto found = given.find(input.info.name);
    inputs.push_back(checked_input(input, found != given.end() ? found->second : OnnxValue(), placement));
  }
  return inputs;
}

}  // namespace onnx
}  // namespace kiln
