#include "onnx/operators/families.h"

namespace kiln::onnx {

Family recurrent_operators() { return {}; }

}  // namespace kiln::onnx
