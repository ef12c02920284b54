#include "kiln/softmax.h"

#include "autodiff/graph.h"
#include "backend/fast_kernels.h"
#include "backend/normalization_kernels.h"
#include "core/axes.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

AnyTensor softmax_twin(SoftmaxKind kind, const AnyTensor& x, int axis) {
  if (x.size() == 0) return x.clone();
  // The shift changes no softmax, so it needs no gradient.
  const AnyTensor shift = unrecorded([&] {
    const AnyTensor largest = reduce_keeping(Fold::max, x, {axis});
    return kind == SoftmaxKind::quiet ? maximum(largest, 0) : largest;
  });
  const AnyTensor exponents = x - shift;
  if (kind == SoftmaxKind::log) return exponents - log(reduce_keeping(Fold::sum, exp(exponents), {axis}));
  const AnyTensor powers = exp(exponents);
  fusion::keep(powers);
  const AnyTensor total = reduce_keeping(Fold::sum, powers, {axis});
  return powers / (kind == SoftmaxKind::quiet ? total + exp(-shift) : total);
}

AnyTensor composed_softmax_gradient(SoftmaxKind kind, const Backward& step, int axis) {
  const AnyTensor& gradient = step.gradient;
  if (kind == SoftmaxKind::log) return gradient - exp(step.result) * reduce_keeping(Fold::sum, gradient, {axis});
  return step.result * (gradient - reduce_keeping(Fold::sum, gradient * step.result, {axis}));
}

/// For `x` in the dtype of arithmetic.
AnyTensor wide_softmax(SoftmaxKind kind, const AnyTensor& x, int axis) {
  const Folding folding = folding_along(x.shape(), axis);
  const NormalizationKernels* kernels = fast_kernels(x.device()).normalization;
  if (kernels == nullptr || x.dtype() != DType::f32 || x.size() == 0 || !kernels->takes_softmax(folding)) {
    return softmax_twin(kind, x, axis);
  }

  const AnyTensor input = in_row_major(x);
  const float* elements = first_element<float>(input);
  AnyTensor result = fusion::allocated(x.shape(), DType::f32, x.device());
  launch_over("softmax", {&input}, kernels)->softmax(kind, folding, elements, first_element<float>(result));
  if (!is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::result, [kind, axis, folding, kernels](const Backward& step) {
    if (recording_enabled()) return composed_softmax_gradient(kind, step, axis);
    const AnyTensor gradient = in_row_major(step.gradient);
    AnyTensor out = fusion::allocated(gradient.shape(), DType::f32, gradient.device());
    launch_over("softmax gradient", {&step.result, &gradient}, kernels)
        ->softmax_backward(kind, folding, first_element<float>(step.result), first_element<float>(gradient),
                           first_element<float>(out));
    return out;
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
