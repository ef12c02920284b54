#include "onnx/operators/families.h"

namespace kiln::onnx {

Family reduction_operators() { return {}; }

}  // namespace kiln::onnx
