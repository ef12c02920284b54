// Starts the backward pass, and lends it the operations that it needs.
#include "autodiff/backward.h"

#include "core/fail.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

AnyTensor conform(const AnyTensor& gradient, const Shape& shape, DType dtype) {
  if (gradient.shape() == shape) return in_dtype(gradient, dtype);
  const int added = gradient.rank() - shape.rank();
  Axes repeated;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (axis < added || gradient.shape()[axis] != shape[axis - added]) repeated.push_back(axis);
  }
  return in_dtype(reduce_keeping(Fold::sum, gradient, repeated).reshape(shape), dtype);
}

constexpr GradientArithmetic gradient_arithmetic = {
    .add = [](const AnyTensor& a, const AnyTensor& b) { return a + b; },
    .conform = conform,
    .clone = [](const AnyTensor& x) { return x.clone(); },
};

}  // namespace

Gradients backward(const AnyTensor& loss, const BackwardOptions& options) {
  if (loss.size() != 1) {
    fail<ShapeError>("backward: the loss {} has {} elements, not one; reduce it with sum or mean", loss.shape(),
                     loss.size());
  }
  if (!loss.requires_grad()) {
    fail<GradientError>(
        "backward: the loss is not tracked: it depends on no tensor from require_grad(), or was computed in a NoGrad "
        "scope");
  }
  Gradients gradients;
  gradients.table_ = std::allocate_shared<GradientTable>(
      PoolAllocator<GradientTable>(),
      propagate(*node_of(loss), full_like("backward", loss, 1, {}), options, gradient_arithmetic));
  return gradients;
}

}  // namespace kiln::detail
