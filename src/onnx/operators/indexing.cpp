#include "onnx/operators/families.h"

namespace kiln::onnx {

Family indexing_operators() { return {}; }

}  // namespace kiln::onnx
