// How the inputs and outputs of a model are named in files of tensors. The tensors of a sequence "x" are "x.0", "x.1"
// and so on.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "console.h"
#include "kiln/onnx.h"

namespace kiln::command {

using ModelValues = std::map<std::string, OnnxValue>;

/// One `--input`.
struct InputSource {
  std::string path;
  /// The input that the file's only tensor is for, if the argument is NAME=FILE.
  std::string name = {};
};

InputSource input_source(const std::string& argument, const OnnxModel& model);

/// Reads the tensors that the model takes onto a device, and reports the others.
ModelValues read_inputs(const std::vector<InputSource>& sources, const OnnxModel& model, Device device,
                        const Console& console);

/// The tensors of the outputs, in the model's order. An output that has none is reported.
NamedTensors tensors_of_outputs(const ModelValues& outputs, const OnnxModel& model, const Console& console);

/// Computes what is pending in a value.
void evaluate(const OnnxValue& value);

}  // namespace kiln::command
