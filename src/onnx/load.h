// From a file to a model that runs.
#pragma once

#include "onnx/format/messages.h"
#include "onnx/graph/graph.h"

namespace kiln::onnx {

/// Runs the passes. Throws `FileError`.
Model load_model(const ModelProto& file, const OnnxOptions& options);

}  // namespace kiln::onnx
