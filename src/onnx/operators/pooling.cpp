#include "onnx/operators/families.h"

namespace kiln::onnx {

Family pooling_operators() { return {}; }

}  // namespace kiln::onnx
