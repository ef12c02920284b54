#include "onnx/operators/families.h"

namespace kiln::onnx {

Family resampling_operators() { return {}; }

}  // namespace kiln::onnx
