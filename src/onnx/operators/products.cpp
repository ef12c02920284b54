#include "onnx/operators/families.h"

namespace kiln::onnx {

Family product_operators() { return {}; }

}  // namespace kiln::onnx
