// Operators that read or change a shape.
#include "onnx/operators/families.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {

Family shape_operators() {
  static constexpr Operator rows[] = {
      {.type = "Identity",
       .since = 1,
       .run = [](const Call& c) -> Outputs { return c.value(0); },
       .folding = Folding::always},
  };
  return rows;
}

}  // namespace kiln::onnx
