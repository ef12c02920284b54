#include "kiln/softmax.h"

#include <limits>

#include "autodiff/graph.h"
#include "backend/fast_kernels.h"
#include "backend/normalization.h"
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

AnyTensor softmax_gradient_reference(SoftmaxKind kind, const AnyTensor& result, const AnyTensor& gradient, int axis) {
  AnyTensor usual = kind == SoftmaxKind::log
                        ? gradient - exp(result) * reduce_keeping(ReduceOp::sum, gradient, {axis})
                        : result * (gradient - reduce_keeping(ReduceOp::sum, gradient * result, {axis}));
  if (kind == SoftmaxKind::quiet) return usual;
  fusion::keep(usual);
  const AnyTensor dominates = result > dominance_bound(kind);
  return where(dominates, 0 - reduce_keeping(ReduceOp::sum, where(dominates, 0, usual), {axis}), usual);
}

/// `result` with zeros for each row of NaN whose gradient is all zeros. Such a row, as a mask leaves it, has no part
/// in the loss, and so must pass zeros on.
AnyTensor without_unused_nan(const AnyTensor& result, const AnyTensor& gradient, int axis) {
  // A row is NaN throughout or not at all, so one element speaks for it.
  const AnyTensor first = unrecorded([&] { return result.narrow(axis, 0, 1); });
  if (is_known_within(first, 0, std::numeric_limits<double>::infinity())) return result;
  return where(reduce_keeping(ReduceOp::all, gradient == 0, {axis}) & (result != result), 0, result);
}

AnyTensor softmax_by_kernel(const NormalizationKernels* kernels, SoftmaxKind kind, const AnyTensor& x, int axis) {
  const AnyTensor input = in_row_major(x);
  const float* elements = first_element<float>(input);
  AnyTensor result = fusion::allocated(x.shape(), DType::f32, x.device());
  launch_over("softmax", {&input}, kernels)
      ->softmax(kind, dims_along(x.shape(), axis), elements, first_element<float>(result));
  return result;
}

AnyTensor softmax_gradient_by_kernel(const NormalizationKernels* kernels, SoftmaxKind kind, const AnyTensor& result,
                                     const AnyTensor& gradient, int axis) {
  const AnyTensor rows = in_row_major(gradient);
  AnyTensor out = fusion::allocated(rows.shape(), DType::f32, rows.device());
  launch_over("softmax gradient", {&result, &rows}, kernels)
      ->softmax_backward(kind, dims_along(rows.shape(), axis), first_element<float>(result), first_element<float>(rows),
                         first_element<float>(out));
  return out;
}

/// For `x` in the dtype of arithmetic.
AnyTensor wide_softmax(SoftmaxKind kind, const AnyTensor& x, int axis) {
  if (x.size() == 0) return x.clone();
  const NormalizationKernels* kernels = x.dtype() == DType::f32 ? fast_kernels(x.device()).normalization : nullptr;
  if (kernels != nullptr && !kernels->takes_softmax(dims_along(x.shape(), axis))) kernels = nullptr;
  AnyTensor result = kernels != nullptr ? softmax_by_kernel(kernels, kind, x, axis) : softmax_reference(kind, x, axis);
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::result, [kind, axis, kernels](const Backward& step) {
    const AnyTensor kept = without_unused_nan(step.result, step.gradient, axis);
    return kernels == nullptr || recording_enabled()
               ? softmax_gradient_reference(kind, kept, step.gradient, axis)
               : softmax_gradient_by_kernel(kernels, kind, kept, step.gradient, axis);
  });
}

AnyTensor softmax_of_kind(const char* operation, SoftmaxKind kind, const AnyTensor& x, std::int64_t axis) {
  return in_dtype(wide_softmax(kind, widened(x), checked_axis(operation, axis, x.shape())), plain_dtype(x.dtype()));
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
