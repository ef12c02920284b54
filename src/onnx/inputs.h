// Checking a user's inputs against what a model declares.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/format/messages.h"
#include "onnx/graph/graph.h"

namespace kiln::onnx {

/// What the file declares for each input of the model's graph. One that is also an initializer is optional.
std::vector<ValueInfoProto> declared_inputs(const ModelProto& file, const Model& model);

/// Where a model computes, which is where its weights are.
struct Placement {
  Device device;
  /// That of the weights, which `nn::to` may have changed. An input may have it in place of the declared one.
  std::optional<DType> dtype = {};
};

/// Where a model without weights computes: on the device of the first input that has one other than the CPU.
Device device_of(const std::map<std::string, OnnxValue>& inputs);

/// The value itself if it is on that device.
Value moved_to(Value value, Device device);

/// The inputs in the order declared, each in the dtype and on the device in which the model takes it.
std::vector<Value> checked_inputs(const std::vector<ValueInfoProto>& declared,
                                  const std::map<std::string, OnnxValue>& given, const Placement& placement);

}  // namespace kiln::onnx
