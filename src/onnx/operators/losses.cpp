#include "onnx/operators/families.h"

namespace kiln::onnx {

Family loss_operators() { return {}; }

}  // namespace kiln::onnx
