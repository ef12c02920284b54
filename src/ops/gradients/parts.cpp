// Adds the gradient of a slice in place to its part of the whole tensor's gradient.
#include "ops/gradients/parts.h"

#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "ops/indexing/selection.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

AnyTensor untracked_view(const AnyTensor& x) { return with_layout(x, view_of(x).layout); }

/// The view of the contiguous `whole` at the row-major positions `part`.
AnyTensor view_of_part(const AnyTensor& whole, const Layout& part) {
  AnyTensor view = with_layout(whole, {part.shape, part.strides, part.offset + view_of(whole).layout.offset});
  return is_tracked(whole) ? record_part(std::move(view), whole, part) : view;
}

}  // namespace

AnyTensor record_part(AnyTensor view, const AnyTensor& x, const Layout& part) {
  auto rule = [part](const JointBackward& step) {
    if (part.overlaps_itself()) {
      step.give(0, spread(widened(step.gradient), step.inputs[0]->shape(), part));
    } else {
      step.give_part(0, step.gradient, part);
    }
  };
  return record_jointly(std::move(view), {&x}, Keeps::nothing, rule, Takes::unrounded);
}

// Each addition is recorded as if it had made a new tensor. That is sound because its rule needs no values.
AnyTensor add_part(const AnyTensor& total, const Shape& shape, const AnyTensor& values, const Layout& part) {
  const bool is_first = !total.has_value();
  AnyTensor result =
      is_first ? fusion::converted(0, shape, arithmetic_dtype(values.dtype()), values.device()) : untracked_view(total);
  const AnyTensor target = with_layout(result, part);
  fusion::write(target, is_first ? values : target + untracked_view(values));

  const AnyTensor* earlier = is_first ? nullptr : &total;
  if (!is_tracked(earlier) && !is_tracked(values)) return result;
  return record_jointly(std::move(result), {earlier, &values}, Keeps::captures, [part](const JointBackward& step) {
    const AnyTensor whole = step.gradient.is_contiguous() ? step.gradient : step.gradient.clone();
    if (step.wants(0)) step.give(0, whole);
    if (step.wants(1)) step.give(1, view_of_part(whole, part));
  });
}

}  // namespace kiln::detail
