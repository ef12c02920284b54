// Reading the tensors of an ONNX file, in each of the ways that they can be stored.
#pragma once

#include <protozero/pbf_reader.hpp>

#include "io/common/source.h"
#include "onnx/format/messages.h"

namespace kiln::onnx {

/// `message` lies within the memory of `file`.
TensorProto read_tensor(protozero::pbf_reader message, const detail::io::Source& file);

}  // namespace kiln::onnx
