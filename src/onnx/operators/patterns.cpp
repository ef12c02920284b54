#include "onnx/operators/families.h"

namespace kiln::onnx {

Family pattern_operators() { return {}; }

}  // namespace kiln::onnx
