#include "onnx/operators/families.h"

namespace kiln::onnx {

Family sequence_operators() { return {}; }

}  // namespace kiln::onnx
