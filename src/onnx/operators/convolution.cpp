#include "onnx/operators/families.h"

namespace kiln::onnx {

Family convolution_operators() { return {}; }

}  // namespace kiln::onnx
