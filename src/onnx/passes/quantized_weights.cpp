#include "onnx/passes/passes.h"

namespace kiln::onnx {

void pack_quantized_weights(Model& /*model*/) {}

}  // namespace kiln::onnx
