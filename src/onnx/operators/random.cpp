#include "onnx/operators/families.h"

namespace kiln::onnx {

Family random_operators() { return {}; }

}  // namespace kiln::onnx
