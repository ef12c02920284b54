#include "onnx/operators/families.h"

namespace kiln::onnx {

Family logic_operators() { return {}; }

}  // namespace kiln::onnx
