// Checking a user's inputs against what a model declares.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/format/messages.h"
#include "onnx/graph/value.h"

namespace kiln::onnx {

/// Where a model computes, which is where its weights are.
struct Placement {
  Device device;
  /// What `nn::to` has made of the weights, if that is not their dtype in the file.
  std::optional<DType> converted_to = {};
};

/// The inputs in the order declared, each in the dtype and on the device in which the model takes it.
std::vector<Value> checked_inputs(const std::vector<ValueInfoProto>& declared,
                                  const std::map<std::string, OnnxValue>& given, const Placement& placement);

}  // namespace kiln::onnx
