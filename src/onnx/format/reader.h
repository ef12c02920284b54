// Reading the messages of an ONNX file.
#pragma once

#include "io/common/source.h"
#include "onnx/format/messages.h"

namespace kiln::onnx {

/// Throws `FileError`. The elements of a tensor are read when they are asked for, from the source or from beside it.
ModelProto read_model(const detail::io::Source& source);

}  // namespace kiln::onnx
