#include "onnx/operators/families.h"

namespace kiln::onnx {

Family detection_operators() { return {}; }

}  // namespace kiln::onnx
