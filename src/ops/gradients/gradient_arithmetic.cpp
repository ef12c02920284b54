// Sums and converts gradients for the backward pass.
#include "ops/gradients/gradient_arithmetic.h"

#include "ops/complex/parts.h"
#include "ops/gradients/parts.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

AnyTensor conform(const AnyTensor& gradient, const Shape& shape, DType dtype) {
  if (gradient.kind() == Complex && !is_complex(dtype)) return conform(complex_part(gradient, 0), shape, dtype);
  if (gradient.shape() == shape)
    return gradient.dtype() == dtype ? gradient : in_dtype(gradient, arithmetic_dtype(dtype));
  const int added = gradient.rank() - shape.rank();
  Axes repeated;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (axis < added || gradient.shape()[axis] != shape[axis - added]) repeated.push_back(axis);
  }
  return in_dtype(reduce_keeping(ReduceOp::sum, widened(gradient), repeated).reshape(shape), arithmetic_dtype(dtype));
}

}  // namespace

constinit const GradientArithmetic gradient_arithmetic = {
    .add = [](const AnyTensor& a, const AnyTensor& b) { return widened(a) + b; },
    .conform = conform,
    .in_dtype = in_dtype,
    .add_part = add_part,
};

}  // namespace kiln::detail
