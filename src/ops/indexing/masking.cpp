// Selecting and replacing by masks and ranges.
#include "kiln/masking.h"

#include <algorithm>

#include "core/same_device.h"
#include "fusion/fusion.h"
#include "ops/checks.h"
#include "ops/indexing/indexing.h"
#include "ops/indexing/selection.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

Shape shape_under_mask(const char* operation, const AnyTensor& x, const AnyTensor& mask) {
  const std::optional<Shape> both = broadcast_shapes(x.shape(), mask.shape());
  if (!both) {
    fail<ShapeError>("{}: {} and the mask {} do not broadcast: from the last axis back, sizes must be equal or 1",
                     operation, x.shape(), mask.shape());
  }
  checked_count(operation, *both);
  return *both;
}

}  // namespace

AnyTensor slice_assign(AnyTensor&& x, std::span<const Selector> selectors, const Operand& values) {
  if (selectors.size() > x.shape().size()) {
    fail<ShapeError>("slice_assign: {} ranges for {}, which has {} axes", selectors.size(), x.shape(), x.rank());
  }
  check_storable("slice_assign", x, values);
  const Destination destination = destination_for(x, nullptr, values);
  // Only the layout of this view is used. An index drops its axis, so the later axes go first.
  AnyTensor part = with_layout(x, row_major(x.shape()));
  for (auto axis = static_cast<int>(selectors.size()) - 1; axis >= 0; --axis) {
    const Selector& selector = selectors[axis];
    if (selector.index) {
      part = part.narrow(axis, checked_index("slice_assign", *selector.index, x.shape(), axis), 1).squeeze(axis);
      continue;
    }
    if (selector.range.step == 0) fail<ValueError>("slice_assign: the step along axis {} is 0", axis);
    part = part.swap_dims(0, axis).slice(selector.range).swap_dims(0, axis);
  }
  if (values.tensor == nullptr) return in_place_of(x, overwritten(plain(x), view_of(part).layout, values, destination));
  if (broadcast_shapes(part.shape(), values.tensor->shape()) != part.shape()) {
    fail<ShapeError>("slice_assign: the values {} do not broadcast to the part {} of {}", values.tensor->shape(),
                     part.shape(), x.shape());
  }
  return in_place_of(x, overwritten(plain(x), view_of(part).layout, plain(*values.tensor), destination));
}

AnyTensor mask_fill(const AnyTensor& x, const AnyTensor& mask, const Scalar& value) {
  shape_under_mask("mask_fill", x, mask);
  check_storable("mask_fill", x, value);
  return where(mask, value, x);
}

AnyTensor mask_select(const AnyTensor& x, const AnyTensor& mask) {
  const Shape shape = shape_under_mask("mask_select", x, mask);
  return gather_unchecked(x.expand(shape).flatten(), 0, true_indices(mask.expand(shape).flatten()).flatten());
}

AnyTensor select_rows(const AnyTensor& x, const AnyTensor& mask) {
  if (mask.rank() > x.rank() || !std::equal(mask.shape().begin(), mask.shape().end(), x.shape().begin())) {
    fail<ShapeError>("select_rows: {} and the mask {}: the mask must have the shape of the leading axes", x.shape(),
                     mask.shape());
  }
  check_same_device("select_rows", x.device(), mask.device());
  if (mask.rank() == 0) require_rank_change("select_rows", x, 1);
  return detail::compress(mask.rank() == 0 ? x.unsqueeze(0) : x.flatten(0, mask.rank() - 1), 0, mask.flatten());
}

AnyTensor compress(const AnyTensor& x, std::int64_t axis, const AnyTensor& mask) {
  if (mask.shape() != Shape{x.dim(checked_axis("compress", axis, x.shape()))}) {
    fail<ShapeError>("compress: {} and the mask {}: the mask must be a vector as long as axis {}", x.shape(),
                     mask.shape(), axis);
  }
  check_same_device("compress", x.device(), mask.device());
  return detail::take(x, axis, true_indices(mask).flatten());
}

AnyTensor count_nonzero(const AnyTensor& x, const Axes* axes, bool keep) {
  const Axes counted = checked_axes_or_all("count_nonzero", axes, x.shape());
  return reduce(ReduceOp::sum, x.kind() == Bool ? x : x != 0, &counted, keep);
}

AnyTensor nonzero(const AnyTensor& x) {
  const AnyTensor mask = x.kind() == Bool ? x : x != 0;
  if (x.rank() > 0) return true_indices(mask);
  return fusion::allocated({true_indices(mask.flatten()).dim(0), 0}, DType::i64, x.device());
}

}  // namespace kiln::detail
