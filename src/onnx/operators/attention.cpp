#include "onnx/operators/families.h"

namespace kiln::onnx {

Family attention_operators() { return {}; }

}  // namespace kiln::onnx
