#include "onnx/operators/families.h"

namespace kiln::onnx {

Family quantization_operators() { return {}; }

}  // namespace kiln::onnx
