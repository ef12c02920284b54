// Looking into a model's file without reading its weights.
#pragma once

#include "kiln/onnx.h"
#include "onnx/format/messages.h"

namespace kiln::onnx {

/// What `inspect_onnx` gives. Throws `FileError`.
OnnxFile inspect_model(const ModelProto& file);

}  // namespace kiln::onnx
