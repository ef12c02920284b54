// Reading the messages of an ONNX file.
#pragma once

#include "io/common/source.h"
#include "onnx/format/messages.h"

namespace kiln::onnx {

/// Throws `FileError`. External data is looked for beside the source's path, when a tensor is read.
ModelProto read_model(const detail::io::Source& source);

}  // namespace kiln::onnx
