#include "onnx/passes/passes.h"

namespace kiln::onnx {

void replace_patterns(Model& /*model*/) {}

}  // namespace kiln::onnx
