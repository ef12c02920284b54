// The softmaxes: their reference implementations, the calls of their kernels, and their gradient rule.
#include "kiln/softmax.h"

#include <limits>

#include "autodiff/graph.h"
#include "core/shape/axes.h"
#include "ops/elementwise/non_finite.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"
#include "ops/reduction/log_total.h"

namespace kiln::detail {
namespace {

AnyTensor softmax_reference(SoftmaxKind kind, const AnyTensor& x, int axis) {
  const NoGrad untracked;
  const AnyTensor largest = reduce_keeping(ReduceOp::max, x, {axis});
  const AnyTensor shift = kind == SoftmaxKind::quiet ? maximum(largest, 0) : largest;
  const AnyTensor exponents = x - shift;
  if (kind == SoftmaxKind::log) return exponents - log1p(total_beyond_one(exponents, {axis}));
  const AnyTensor powers = exp(exponents);
  fusion::keep(powers);
  const AnyTensor total = reduce_keeping(ReduceOp::sum, powers, {axis});
  return powers / (kind == SoftmaxKind::quiet ? total + exp(-shift) : total);
}

AnyTensor softmax_backward_reference(SoftmaxKind kind, const AnyTensor& result, const AnyTensor& gradient, int axis) {
  AnyTensor usual = kind == SoftmaxKind::log
                        ? gradient - exp(result) * reduce_keeping(ReduceOp::sum, gradient, {axis})
                        : result * (gradient - reduce_keeping(ReduceOp::sum, gradient * result, {axis}));
  if (kind == SoftmaxKind::quiet) return usual;
  fusion::keep(usual);
  const AnyTensor dominates = result > dominance_bound(kind);
  return where(dominates, 0 - reduce_keeping(ReduceOp::sum, where(dominates, 0, usual), {axis}), usual);
}

/// Replaces with zeros each row of `result` that is NaN and whose gradient is all zeros. A fully masked row is like
/// that. It has no part in the loss, so the gradient of its input must be zero and not NaN.
AnyTensor without_unused_nan(const AnyTensor& result, const AnyTensor& gradient, int axis) {
  // A row is NaN throughout or not at all, so it is enough to test its first element.
  const AnyTensor first = unrecorded([&] { return result.narrow(axis, 0, 1); });
  if (is_known_within(first, 0, std::numeric_limits<double>::infinity())) return result;
  return where(reduce_keeping(ReduceOp::all, gradient == 0, {axis}) & is_nan(result), 0, result);
}

AnyTensor softmax_by_kernel(const Softmax& problem, const AnyTensor& x) {
  const auto input = KernelInput::contiguous(x);
  AnyTensor result = fusion::allocated(x.shape(), DType::f32, x.device());
  launch_on("softmax", {&input}).softmax(problem, input.array(), first_element<float>(result));
  return result;
}

AnyTensor softmax_backward_by_kernel(const Softmax& problem, const AnyTensor& result, const AnyTensor& gradient) {
  const auto results = KernelInput::contiguous(result);
  const auto gradients = KernelInput::contiguous(gradient);
  AnyTensor out = fusion::allocated(result.shape(), DType::f32, result.device());
  launch_on("softmax gradient", {&results, &gradients})
      .softmax_backward(problem, results.array(), gradients.array(), first_element<float>(out));
  return out;
}

AnyTensor softmax_of_kind(const char* operation, SoftmaxKind kind, const AnyTensor& input, std::int64_t given_axis) {
  const int axis = checked_axis(operation, given_axis, input.shape());
  if (input.size() == 0) return plain(input).clone();
  const AnyTensor x = widened(input);
  const Softmax problem = {kind, dims_along(x.shape(), axis), x.dtype()};
  const bool by_kernel = has_kernel(x.device(), problem);
  AnyTensor result = by_kernel ? softmax_by_kernel(problem, x) : softmax_reference(kind, x, axis);
  if (is_tracked(x)) {
    result = record(std::move(result), {&x}, Keeps::result, [problem, axis, by_kernel](const Backward& step) {
      const AnyTensor kept = without_unused_nan(step.result, step.gradient, axis);
      // A gradient that will be differentiated again must be made of operations that record their own.
      return by_kernel && !recording_enabled() ? softmax_backward_by_kernel(problem, kept, step.gradient)
                                               : softmax_backward_reference(problem.kind, kept, step.gradient, axis);
    });
  }
  return in_dtype(result, plain_dtype(input.dtype()));
}

}  // namespace

AnyTensor softmax(const AnyTensor& x, std::int64_t axis) {
  return softmax_of_kind("softmax", SoftmaxKind::plain, x, axis);
}

AnyTensor log_softmax(const AnyTensor& x, std::int64_t axis) {
  return softmax_of_kind("log_softmax", SoftmaxKind::log, x, axis);
}

AnyTensor softmin(const AnyTensor& x, std::int64_t axis) {
  return softmax_of_kind("softmin", SoftmaxKind::plain, -x, axis);
}

AnyTensor quiet_softmax(const AnyTensor& x, std::int64_t axis) {
  return softmax_of_kind("quiet_softmax", SoftmaxKind::quiet, x, axis);
}

}  // namespace kiln::detail
