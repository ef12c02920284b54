// Reading the types that a graph declares for its inputs and outputs.
#pragma once

#include <string>

#include "onnx/format/fields.h"
#include "onnx/format/messages.h"

namespace kiln::onnx {

/// These read a `ValueInfoProto` and a `TypeProto`. `path` is that of the file. They throw `FileError`.
ValueInfoProto read_value_info(Message message, const std::string& path);
ValueInfoProto read_value_type(Message message, const std::string& path);

}  // namespace kiln::onnx
