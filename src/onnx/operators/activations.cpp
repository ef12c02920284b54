#include "onnx/operators/families.h"

namespace kiln::onnx {

Family activation_operators() { return {}; }

}  // namespace kiln::onnx
