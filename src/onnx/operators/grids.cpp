#include "onnx/operators/families.h"

namespace kiln::onnx {

Family grid_operators() { return {}; }

}  // namespace kiln::onnx
