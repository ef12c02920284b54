#include "onnx/operators/families.h"

namespace kiln::onnx {

Family creation_operators() { return {}; }

}  // namespace kiln::onnx
