// What the operators on sequences share with the loops.
#pragma once

#include "onnx/graph/value.h"

namespace kiln::onnx {

/// The same tensors, where those on the CPU have followed any that is on another device.
Sequence on_one_device(Sequence tensors);

}  // namespace kiln::onnx
