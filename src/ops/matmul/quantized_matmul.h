// Products that round their plain operand to integers, to meet a quantized one in integer arithmetic.
#pragma once

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// The unrecorded product of two matrices, of which one is f32. It has no value unless the other is quantized in a way
/// that the integer kernels take, and rounding is allowed.
AnyTensor try_rounded_product(const AnyTensor& a, const AnyTensor& b);

}  // namespace kiln::detail
