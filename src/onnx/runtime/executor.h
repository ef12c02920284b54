// One run of a model. All its state is here, so threads can share the model.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "kiln/onnx.h"
#include "onnx/graph/graph.h"

namespace kiln::onnx {

class Executor {
 public:
  Executor(const Model& model, Device device, const OnnxRunOptions& options);

  /// An empty input that has a stored value takes that.
  std::vector<Value> run(const Graph& graph, std::vector<Value> inputs);
  /// The results of a node whose inputs are stored in the model or have been computed.
  std::vector<Value> call(const Node& node);
  /// See `Call::take`.
  Value take(const Node& node, std::size_t index);

  Device device() const { return device_; }

 private:
  const Value& value(ValueId id) const;
  void step(const Node& node);
  void announce_later_readers(const Node& node);
  void release(std::span<const ValueId> ids);
  void report(const Node& node) const;

  const Model& model_;
  Device device_;
  const OnnxRunOptions& options_;
  /// By number. No graph runs within itself, so the graphs inside nodes keep their values here too.
  std::vector<Value> computed_;
  /// For some values, a pending result that is never computed, and that stands for the nodes that have yet to read
  /// them.
  std::unordered_map<ValueId, AnyTensor> later_readers_;
};

OnnxValue to_public(const Value& value);

}  // namespace kiln::onnx
