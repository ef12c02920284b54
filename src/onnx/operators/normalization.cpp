#include "onnx/operators/families.h"

namespace kiln::onnx {

Family normalization_operators() { return {}; }

}  // namespace kiln::onnx
