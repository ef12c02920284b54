// Operators that read a shape, or give the same elements another.
#include <algorithm>
#include <array>

#include "onnx/operators/families.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

Outputs run_shape(const Call& c) {
  const Shape& shape = c.tensor(0).shape();
  const std::int64_t rank = shape.rank();
  const auto clamped = [&](std::int64_t axis) { return std::clamp(axis, -rank, rank) + (axis < 0 ? rank : 0); };
  const std::int64_t start = clamped(c.attributes.integer("start", 0));
  const std::int64_t end = std::max(start, clamped(c.attributes.integer("end", rank)));
  return host_vector({shape.data() + start, shape.data() + end});
}

Outputs run_size(const Call& c) { return host_vector(std::array{c[0].size()}).squeeze(0); }

/// An empty axis that is copied says nothing about a size of -1, so that is found from the other axes.
void resolve_beside_empty_axes(const Shape& input, const Integers& written, Shape& sizes) {
  Shape others = input;
  Shape known = sizes;
  const auto open = std::ranges::find(written, -1) - written.begin();
  if (open == std::ssize(written)) return;
  known[open] = 1;
  for (std::size_t axis = 0; axis < written.size(); ++axis) {
    if (written[axis] == 0) others[axis] = known[axis] = 1;
  }
  if (element_count(others) % element_count(known) == 0) sizes[open] = element_count(others) / element_count(known);
}

Outputs run_reshape(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  const Integers written = c.integers(1);
  Shape sizes = written;
  if (!c.attributes.flag("allowzero")) {
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      if (sizes[axis] != 0) continue;
      if (axis >= x.rank()) fail<ShapeError>("{} has no axis {} for a size of 0 to copy", x.shape(), axis);
      sizes[axis] = x.dim(axis);
    }
    if (x.size() == 0) resolve_beside_empty_axes(x.shape(), written, sizes);
  }
  return x.reshape(sizes);
}

Outputs run_flatten(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  const std::int64_t written = c.attributes.integer("axis", 1);
  const std::int64_t axis = written == x.rank() ? written : checked_axis(written, x.rank());
  const Shape& shape = x.shape();
  return x.reshape({element_count(std::span(shape.begin(), shape.begin() + axis)),
                    element_count(std::span(shape.begin() + axis, shape.end()))});
}

/// The axes of Squeeze and Unsqueeze were an attribute before opset 13.
Axes listed_axes(const Call& c) { return c.opset() < 13 ? Axes(c.attributes.integers("axes")) : Axes(c.integers(1)); }

Outputs run_squeeze(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  const bool has_axes = c.has(1) || c.attributes.has("axes");
  std::array<bool, max_rank> is_listed = {};
  for (const std::int64_t axis : has_axes ? listed_axes(c) : Axes()) {
    is_listed[static_cast<std::size_t>(checked_axis(axis, x.rank()))] = true;
    if (x.dim(axis) != 1) fail<ShapeError>("axis {} of {} has size {}, not 1", axis, x.shape(), x.dim(axis));
  }
  Shape sizes;
  for (std::size_t axis = 0; axis < x.shape().size(); ++axis) {
    if (has_axes ? !is_listed[axis] : x.shape()[axis] != 1) sizes.push_back(x.shape()[axis]);
  }
  return x.reshape(sizes);
}

Outputs run_unsqueeze(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  if (c.opset() < 13 && !c.attributes.has("axes")) fail<ValueError>("the attribute axes is missing");
  const Axes axes = listed_axes(c);
  Shape sizes;
  while (sizes.rank() < x.rank() + axes.rank()) sizes.push_back(-1);
  for (const std::int64_t axis : axes) {
    if (std::exchange(sizes[checked_axis(axis, sizes.rank())], 1) == 1)
      fail<ValueError>("the axes {} name one axis twice", axes);
  }
  const std::int64_t* next = x.shape().begin();
  for (std::int64_t& size : sizes) {
    if (size == -1) size = *next++;
  }
  return x.reshape(sizes);
}

Outputs run_transpose(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  Axes order = c.attributes.integers("perm");
  if (order.empty()) {
    for (int axis = x.rank(); axis-- > 0;) order.push_back(axis);
  }
  return x.permute(order);
}

Outputs run_expand(const Call& c) {
  const AnyTensor& x = c.tensor(0);
  const Shape written = c.integers(1);
  element_count(written);  // It refuses a negative size, which expand() would take.
  Shape sizes = written.rank() > x.rank() ? written : x.shape();
  for (int axis = -written.rank(); axis < 0; ++axis)
    sizes[axis] = written[axis] == 1 && -axis <= x.rank() ? x.dim(axis) : written[axis];
  // A constant goes to the device while it is small.
  const Device device = x.device() == Device::cpu() ? c.device_for(sizes) : x.device();
  return (x.device() == device ? x : x.to(device)).expand(sizes);
}

}  // namespace

Family shape_operators() {
  static constexpr Operator rows[] = {
      {"Identity", 1, [](const Call& c) -> Outputs { return c.take(0); }, "", {}, {}, Folding::always},
      {"Shape", 1, run_shape, "start end", {}, {}, Folding::always},
      {"Size", 1, run_size, "", {}, {}, Folding::always},
      {"Reshape", 5, run_reshape, "allowzero", {1}, {}, Folding::always},
      {"Flatten", 1, run_flatten, "axis", {}, {}, Folding::always},
      {"Squeeze", 1, run_squeeze, "axes", {}, {}, Folding::always},
      {"Squeeze", 13, run_squeeze, "", {1}, {}, Folding::always},
      {"Unsqueeze", 1, run_unsqueeze, "axes", {}, {}, Folding::always},
      {"Unsqueeze", 13, run_unsqueeze, "", {1}, {}, Folding::always},
      {"Transpose", 1, run_transpose, "perm", {}, {}, Folding::always},
      {"Expand", 8, run_expand, "", {1}, {}, Folding::always},
  };
  return rows;
}

}  // namespace kiln::onnx
