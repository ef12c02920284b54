#include "onnx/operators/families.h"

namespace kiln::onnx {

Family signal_operators() { return {}; }

}  // namespace kiln::onnx
