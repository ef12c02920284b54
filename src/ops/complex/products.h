// Products of many complex numbers: of matrices, and along an axis.
#pragma once

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// `matmul` of operands whose inner sizes agree, in the complex `dtype`. At least one of them is complex.
AnyTensor complex_matmul(const AnyTensor& a, const AnyTensor& b, DType dtype);

/// `y[i] = terms[i] + factors[i] * y[i - 1]` along `axis`, or the running product of the factors if `terms` has no
/// value. The result is untracked, and has the dtype of the factors. It is computed in c128, on the host.
AnyTensor complex_recurrence(const AnyTensor& factors, const AnyTensor& terms, int axis);

}  // namespace kiln::detail
