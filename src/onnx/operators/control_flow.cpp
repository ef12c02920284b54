#include "onnx/operators/families.h"

namespace kiln::onnx {

Family control_flow_operators() { return {}; }

}  // namespace kiln::onnx
