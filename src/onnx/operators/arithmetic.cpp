// Element-wise arithmetic.
#include "kiln/arithmetic.h"

#include "onnx/operators/families.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {

Family arithmetic_operators() {
  static constexpr Operator rows[] = {
      {.type = "Add",
       .since = 7,
       .run = [](const Call& c) -> Outputs { return c[0] + c[1]; },
       .folding = Folding::always},
  };
  return rows;
}

}  // namespace kiln::onnx
