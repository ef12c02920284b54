#include "onnx/operators/families.h"

namespace kiln::onnx {

Family cast_operators() { return {}; }

}  // namespace kiln::onnx
