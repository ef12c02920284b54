// The element-wise operations on complex operands, composed of real ones.
#pragma once

#include "kiln/detail/op.h"
#include "kiln/detail/operand.h"

namespace kiln::detail {

/// `unary`, once the operand has been checked.
AnyTensor complex_unary(Op op, const AnyTensor& z);
/// `binary` likewise. The operands promote to the complex `dtype`, and one of them may be real.
AnyTensor complex_binary(Op op, const Operand& a, const Operand& b, DType dtype);

}  // namespace kiln::detail
