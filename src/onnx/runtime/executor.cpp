#include "onnx/runtime/executor.h"

#include <algorithm>
#include <utility>

#include "kiln/arithmetic.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

/// Throws the error again, as the first of these types that it has, with `context` before its message.
template <class E, class... Others>
[[noreturn]] void rethrow_within(const std::string& context, const Error& error) {
  if constexpr (sizeof...(Others) > 0) {
    if (dynamic_cast<const E*>(&error) == nullptr) rethrow_within<Others...>(context, error);
  }
  fail<E>("{}: {}", context, error.what());
}

}  // namespace

Executor::Executor(const Model& model, Device device, const OnnxRunOptions& options)
    : model_(model), device_(device), options_(options), computed_(model.values.size()) {}

const Value& Executor::value(ValueId id) const {
  return computed_[id].is_empty() ? model_.values[id].stored : computed_[id];
}

std::vector<Value> Executor::run(const Graph& graph, std::vector<Value> inputs) {
  if (inputs.size() != graph.inputs.size())
    fail<ValueError>("its {} takes {} inputs, and is given {}", graph.name, graph.inputs.size(), inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) computed_[graph.inputs[i]] = std::move(inputs[i]);
  for (const Node& node : graph.nodes) step(node);

  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueId id : graph.outputs) outputs.push_back(value(id));
  release(graph.last_uses);
  return outputs;
}

Value Executor::take(const Node& node, std::size_t index) {
  const ValueId id = node.input(index);
  if (id == no_value) return {};
  if (index >= node.may_take.size() || !node.may_take[index] || computed_[id].is_empty()) return value(id);
  return std::exchange(computed_[id], {});
}

std::vector<Value> Executor::call(const Node& node) {
  std::vector<const Value*> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) inputs.push_back(id == no_value ? nullptr : &value(id));
  const Call arguments(*this, node, inputs);
  const ElementType narrow = node.op->sets_types ? ElementType::undefined : arguments.value(0).narrow;

  std::vector<Value> results = node.op->run(arguments).values;
  for (std::size_t i = results.size(); i < node.outputs.size(); ++i) {
    if (arguments.wants(i)) fail<ValueError>("it has no output {}", i);
  }
  results.resize(node.outputs.size());
  if (narrow != ElementType::undefined) {
    for (Value& result : results) {
      if (result.tensor.has_value() && result.tensor.dtype() == holding_dtype(narrow)) result.narrow = narrow;
    }
  }
  return results;
}

void Executor::step(const Node& node) {
  try {
    announce_later_readers(node);
    std::vector<Value> results = call(node);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (node.outputs[i] != no_value) computed_[node.outputs[i]] = std::move(results[i]);
    }
  } catch (const Error& error) {
    rethrow_within<ShapeError, IndexError, TypeError, ValueError, PatternError, GradientError, DeviceError, MemoryError,
                   FileError, Error>(describe(model_, node), error);
  }
  if (options_.observer) report(node);
  release(node.last_uses);
}

/// Fusion keeps an intermediate result only if other pending work reads it, since a variable may outlive its last use.
/// The input of a residual block would thus be computed twice, with its convolution: once for the block's first
/// activation, and again for the sum. Here the last use is known, so a pending reader is kept until then.
void Executor::announce_later_readers(const Node& node) {
  // The CPU computes smaller results at once.
  constexpr std::int64_t most_eager_elements = 2048;
  for (const ValueId id : node.last_uses) later_readers_.erase(id);
  for (const ValueId id : node.inputs) {
    if (id == no_value) continue;
    const AnyTensor& x = computed_[id].tensor;
    if (!x.has_value() || (x.size() <= most_eager_elements && x.device() == Device::cpu())) continue;
    if (x.kind() != Float || x.dtype() == DType::qfloat || !x.is_contiguous()) continue;
    if (!later_readers_.contains(id) && !std::ranges::binary_search(node.last_uses, id))
      later_readers_.emplace(id, -x.detach());
  }
}

void Executor::release(std::span<const ValueId> ids) {
  for (const ValueId id : ids) {
    computed_[id] = {};
    later_readers_.erase(id);
  }
}

void Executor::report(const Node& node) const {
  OnnxStep step{.name = node.name, .type = node.type};
  for (const ValueId id : node.outputs) {
    if (id != no_value) step.outputs.emplace_back(model_.values[id].name, to_public(computed_[id]));
  }
  options_.observer(step);
}

std::vector<Value> Call::run(const Graph& graph, std::vector<Value> inputs) const {
  return executor_.run(graph, std::move(inputs));
}

Value Call::take(std::size_t index) const { return executor_.take(node_, index); }

Device Call::model_device() const { return executor_.device(); }

OnnxValue to_public(const Value& value) {
  // A value may be a view of a weight or of an input. Its clone is free until one of the two is written.
  if (value.tensor.has_value()) return value.tensor.clone();
  if (value.sequence == nullptr) return {};
  Sequence clones;
  for (const AnyTensor& x : *value.sequence) clones.push_back(x.clone());
  return clones;
}

}  // namespace kiln::onnx
