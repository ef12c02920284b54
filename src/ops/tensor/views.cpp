// Views: other layouts of the same storage.
#include <algorithm>

#include "autodiff/graph.h"
#include "ops/checks.h"
#include "ops/gradients/parts.h"

namespace kiln {
namespace detail {
namespace {

/// `rule` maps the view's gradient to that of `x`.
template <class Rule>
AnyTensor view_with(const AnyTensor& x, const Layout& layout, const Rule& rule) {
  AnyTensor result = with_layout(x, layout);
  if (!is_tracked(x)) return result;
  return record(
      std::move(result), {&x}, Keeps::nothing, [rule](const Backward& step) { return rule(step.gradient); },
      Takes::unrounded);
}

/// A view of some of the elements of `x`, which `transform` picks from any layout of its shape.
template <class Transform>
AnyTensor part_of(const AnyTensor& x, const Transform& transform) {
  const Layout layout = transform(view_of(x).layout);
  if (!is_tracked(x)) return with_layout(x, layout);
  return record_part(with_layout(x, layout), x, transform(row_major(x.shape())));
}

/// A view of `x` as `shape`, or no value if the strides of `x` do not allow one.
AnyTensor try_view(const AnyTensor& x, const Shape& shape) {
  const Layout& own = view_of(x).layout;
  std::optional<Layout> layout = row_major(shape);
  if (own.is_contiguous()) {
    layout->offset = own.offset;
  } else {
    layout = composed(*layout, own);
  }
  if (!layout) return {};
  return view_with(x, *layout,
                   [original = x.shape()](const AnyTensor& gradient) { return gradient.reshape(original); });
}

/// Adds the part of one axis that `range` selects.
void add_range(Layout& layout, const Range& range, std::int64_t size, std::int64_t stride) {
  if (range.step == 0) fail<ValueError>("slice: the step is 0");
  const bool forwards = range.step > 0;
  const std::int64_t before_all = forwards ? 0 : -1;
  const std::int64_t after_all = before_all + size;
  const auto clipped = [&](std::int64_t bound) {
    return std::clamp(bound < 0 ? bound + size : bound, before_all, after_all);
  };
  const std::int64_t start = range.start ? clipped(*range.start) : (forwards ? before_all : after_all);
  const std::int64_t stop = range.stop ? clipped(*range.stop) : (forwards ? after_all : before_all);
  const bool empty = forwards ? stop <= start : stop >= start;
  const std::int64_t length = empty ? 0 : (stop - start - (forwards ? 1 : -1)) / range.step + 1;
  if (!empty) layout.offset += start * stride;
  layout.add_axis(length, length > 1 ? stride * range.step : stride);
}

}  // namespace
}  // namespace detail

using detail::checked_axis;
using detail::fail;
using detail::Layout;
using detail::view_of;

AnyTensor AnyTensor::reshape(const Shape& sizes) const {
  const Shape resolved = detail::resolved_shape("reshape", sizes, shape());
  AnyTensor result = detail::try_view(*this, resolved);
  return result.has_value() ? result : detail::try_view(clone(), resolved);
}

AnyTensor AnyTensor::view(const Shape& sizes) const {
  AnyTensor result = detail::try_view(*this, detail::resolved_shape("view", sizes, shape()));
  if (!result.has_value()) {
    fail<ShapeError>("view: {} with strides {} has no view as {}; reshape would copy it", shape(), strides(), sizes);
  }
  return result;
}

AnyTensor AnyTensor::flatten(std::int64_t first, std::int64_t last) const {
  const int from = checked_axis("flatten", first, shape(), std::max(rank(), 1));
  const int to = checked_axis("flatten", last, shape(), std::max(rank(), 1));
  if (from > to) fail<ValueError>("flatten: {}: the first axis, {}, comes after the last, {}", shape(), first, last);
  Shape merged = rank() == 0 ? Shape{1} : Shape{};
  for (int axis = 0; axis < rank(); ++axis) {
    if (axis <= from || axis > to) merged.push_back(1);
    merged.back() *= shape()[axis];
  }
  return reshape(merged);
}

AnyTensor AnyTensor::squeeze(std::int64_t axis) const {
  const int dropped = checked_axis("squeeze", axis, shape());
  if (shape()[dropped] != 1)
    fail<ShapeError>("squeeze: axis {} of {} has size {}, not 1", axis, shape(), shape()[dropped]);
  Shape sizes;
  for (int i = 0; i < rank(); ++i) {
    if (i != dropped) sizes.push_back(shape()[i]);
  }
  return detail::try_view(*this, sizes);
}

AnyTensor AnyTensor::unsqueeze(std::int64_t axis) const {
  const int added = checked_axis("unsqueeze", axis, shape(), rank() + 1);
  if (rank() == max_rank) fail<ShapeError>("unsqueeze: {}: a tensor has at most {} axes", shape(), max_rank);
  Shape sizes = shape();
  sizes.push_back(1);
  std::rotate(sizes.begin() + added, sizes.end() - 1, sizes.end());
  return detail::try_view(*this, sizes);
}

AnyTensor AnyTensor::permute(const Axes& order) const {
  if (order.rank() != rank())
    fail<ShapeError>("permute: order {} for {}: each axis must be listed once", order, shape());
  const Axes axes = detail::checked_axes("permute", order, shape());
  return detail::view_with(*this, permuted(view_of(*this).layout, axes), [axes](const AnyTensor& gradient) {
    Axes inverse = axes;
    for (int axis = 0; axis < axes.rank(); ++axis) inverse[axes[axis]] = axis;
    return gradient.permute(inverse);
  });
}

AnyTensor AnyTensor::transpose() const {
  if (rank() < 2) fail<ShapeError>("transpose: {} has fewer than two axes", shape());
  return swap_dims(-2, -1);
}

AnyTensor AnyTensor::swap_dims(std::int64_t first, std::int64_t second) const {
  Layout layout = view_of(*this).layout;
  const int one = checked_axis("swap_dims", first, layout.shape);
  const int other = checked_axis("swap_dims", second, layout.shape);
  std::swap(layout.shape[one], layout.shape[other]);
  std::swap(layout.strides[one], layout.strides[other]);
  return detail::view_with(*this, layout,
                           [one, other](const AnyTensor& gradient) { return gradient.swap_dims(one, other); });
}

AnyTensor AnyTensor::movedim(std::int64_t from, std::int64_t to) const {
  Axes order = detail::all_axes(rank());
  const int target = checked_axis("movedim", to, shape());
  for (int at = checked_axis("movedim", from, shape()); at != target;) {
    const int next = at < target ? at + 1 : at - 1;
    std::swap(order[at], order[next]);
    at = next;
  }
  return permute(order);
}

AnyTensor AnyTensor::expand(const Shape& sizes) const {
  const int added = sizes.rank() - rank();
  if (added < 0) fail<ShapeError>("expand: {} to {}: there are fewer sizes than axes", shape(), sizes);
  Shape expanded = sizes;
  for (int axis = 0; axis < rank(); ++axis) {
    std::int64_t& wanted = expanded[added + axis];
    if (wanted == -1) wanted = shape()[axis];
    if (wanted != shape()[axis] && shape()[axis] != 1) {
      fail<ShapeError>("expand: {} to {}: size {} is not 1, and so cannot become {}", shape(), sizes, shape()[axis],
                       wanted);
    }
  }
  detail::checked_count("expand", expanded);
  // The backward pass sums every gradient down to its tensor's shape.
  return detail::view_with(*this, broadcast(view_of(*this).layout, expanded),
                           [](const AnyTensor& gradient) { return gradient; });
}

AnyTensor AnyTensor::flip(const Axes& axes) const {
  Layout layout = view_of(*this).layout;
  for (const std::int64_t axis : detail::checked_axes("flip", axes, shape())) {
    layout.offset += (layout.shape[axis] - 1) * layout.strides[axis];
    layout.strides[axis] = -layout.strides[axis];
  }
  return detail::view_with(*this, layout, [axes](const AnyTensor& gradient) { return gradient.flip(axes); });
}

AnyTensor AnyTensor::select(std::initializer_list<detail::Selector> selectors) const {
  if (selectors.size() > shape().size()) {
    fail<ShapeError>("slice: {} arguments for {}, which has {} axes", selectors.size(), shape(), rank());
  }
  return detail::part_of(*this, [&](const Layout& whole) {
    Layout part{.shape = {}, .strides = {}, .offset = whole.offset};
    int axis = 0;
    for (const detail::Selector& selector : selectors) {
      if (selector.index) {
        part.offset += detail::checked_index("slice", *selector.index, whole.shape, axis) * whole.strides[axis];
      } else {
        detail::add_range(part, selector.range, whole.shape[axis], whole.strides[axis]);
      }
      ++axis;
    }
    for (; axis < whole.rank(); ++axis) part.add_axis(whole.shape[axis], whole.strides[axis]);
    return part;
  });
}

AnyTensor AnyTensor::narrow(std::int64_t axis, std::int64_t start, std::int64_t length) const {
  const int along = checked_axis("narrow", axis, shape());
  const std::int64_t available = shape()[along];
  const std::int64_t first = start < 0 ? start + available : start;
  if (first < 0 || length < 0 || length > available - first) {
    fail<IndexError>("narrow: {} entries from {} on are out of range for axis {} of {}", length, start, axis, shape());
  }
  return detail::part_of(*this, [&](Layout layout) {
    layout.offset += first * layout.strides[along];
    layout.shape[along] = length;
    return layout;
  });
}

AnyTensor AnyTensor::unfold(std::int64_t axis, std::int64_t size, std::int64_t step) const {
  const int along = checked_axis("unfold", axis, shape());
  if (step < 1 || size < 0) fail<ValueError>("unfold: size {} and step {}: they must be at least 0 and 1", size, step);
  if (rank() == max_rank) fail<ShapeError>("unfold: {}: a tensor has at most {} axes", shape(), max_rank);
  if (size > shape()[along]) fail<ShapeError>("unfold: windows of {} do not fit in axis {} of {}", size, axis, shape());
  return detail::part_of(*this, [&](Layout layout) {
    layout.add_axis(size, layout.strides[along]);
    layout.shape[along] = (layout.shape[along] - size) / step + 1;
    if (layout.shape[along] > 1) layout.strides[along] *= step;
    detail::checked_count("unfold", layout.shape);
    return layout;
  });
}

AnyTensor AnyTensor::diagonal(std::int64_t offset, std::int64_t first, std::int64_t second) const {
  const Axes axes = detail::checked_axes("diagonal", {first, second}, shape());
  const std::int64_t rows = shape()[axes[0]];
  const std::int64_t columns = shape()[axes[1]];
  const std::int64_t row = -std::clamp<std::int64_t>(offset, -rows, 0);
  const std::int64_t column = std::clamp<std::int64_t>(offset, 0, columns);
  const std::int64_t length = std::min(rows - row, columns - column);
  return detail::part_of(*this, [&](const Layout& whole) {
    Layout part{.shape = {}, .strides = {}, .offset = whole.offset};
    for (int axis = 0; axis < whole.rank(); ++axis) {
      if (axis != axes[0] && axis != axes[1]) part.add_axis(whole.shape[axis], whole.strides[axis]);
    }
    if (length > 0) part.offset += row * whole.strides[axes[0]] + column * whole.strides[axes[1]];
    part.add_axis(length, whole.strides[axes[0]] + whole.strides[axes[1]]);
    return part;
  });
}

}  // namespace kiln
