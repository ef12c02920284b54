// The public `backward`, which starts the pass and gives it the tensor operations that it needs.
#include "autodiff/backward.h"

#include "core/context.h"
#include "core/fail.h"
#include "core/same_device.h"
#include "ops/checks.h"
#include "ops/complex/parts.h"
#include "ops/gradients/backward.h"
#include "ops/gradients/parts.h"
#include "ops/gradients/pullback.h"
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

Gradients start_backward(const AnyTensor& root, const AnyTensor& seed, const BackwardOptions& options,
                         GradientHook* hook = nullptr) {
  if (!root.requires_grad()) {
    fail<GradientError>(
        "backward: the loss is not tracked: it depends on no tensor from require_grad(), or was computed in a NoGrad "
        "scope");
  }
  GradientTable table = propagate(*node_of(root), seed, options, gradient_arithmetic, 0, hook);
  const ContextScope scope(current_context.records_gradients, options.differentiable);
  for (auto& [order, entry] : table.entries) {
    const bool rounds = entry.gradient.dtype() != entry.node->dtype();
    entry.gradient = entry.gradient.to(entry.node->dtype());
    // Left pending, it would keep the f32 sum.
    if (rounds) entry.gradient.eval();
  }
  return GradientAccess::adopt(std::move(table));
}

}  // namespace

constinit const GradientArithmetic gradient_arithmetic = {
    .add = [](const AnyTensor& a, const AnyTensor& b) { return widened(a) + b; },
    .conform = conform,
    .in_dtype = in_dtype,
    .add_part = add_part,
};

void differentiate_reference(const JointBackward& step, std::span<const AnyTensor> inputs,
                             FunctionRef<AnyTensor(std::span<const AnyTensor>)> reference) {
  // Each input gets a node of its own, so that a tensor that is passed twice gets two gradients.
  PoolVector<AnyTensor> aliases;
  for (const AnyTensor& input : inputs) aliases.push_back(input.has_value() ? input.expand(input.shape()) : input);
  TensorList wanted;
  for (std::size_t i = 0; i < aliases.size(); ++i) {
    if (step.wants(i)) wanted.push_back(aliases[i]);
  }
  const TensorList gradients = Pullback(std::move(wanted))({reference(aliases)}, {step.gradient}, true);
  for (std::size_t i = 0, next = 0; i < aliases.size(); ++i) {
    if (step.wants(i)) step.give(i, gradients[next++]);
  }
}

Gradients backward_with_hook(const AnyTensor& loss, const BackwardOptions& options, GradientHook* hook) {
  if (loss.size() != 1) {
    fail<ShapeError>("backward: the loss {} has {} elements, not one; reduce it with sum or mean, or pass its gradient",
                     loss.shape(), loss.size());
  }
  if (loss.kind() == Complex)
    fail<TypeError>("backward: the loss is {}, but must be real; take its abs or real", loss.dtype());
  return start_backward(loss, full_like("backward", loss, 1, {}), options, hook);
}

Gradients backward(const AnyTensor& loss, const BackwardOptions& options) {
  return backward_with_hook(loss, options, nullptr);
}

Gradients backward(const AnyTensor& result, const AnyTensor& gradient, const BackwardOptions& options) {
  if (gradient.shape() != result.shape()) {
    fail<ShapeError>("backward: the result {} and its gradient {} differ in shape", result.shape(), gradient.shape());
  }
  if (result.kind() != Complex) checked_real("backward", gradient.dtype());
  check_same_device("backward", result.device(), gradient.device());
  const ContextScope scope(current_context.records_gradients, options.differentiable);
  return start_backward(result, gradient.to(plain_dtype(result.dtype())), options);
}

}  // namespace kiln::detail
