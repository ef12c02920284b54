#include "onnx/operators/windows.h"

#include <algorithm>
#include <vector>

#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

constexpr std::size_t most_window_axes = 3;

/// The bound keeps every product of two settings far from overflow.
Shape checked_window_setting(std::string_view name, std::span<const std::int64_t> values, std::int64_t lowest) {
  constexpr std::int64_t highest = std::int64_t{1} << 30;
  for (const std::int64_t value : values) {
    if (value < lowest || value > highest)
      fail<ValueError>("{} has the entry {}; each must be from {} to {}", name, value, lowest, highest);
  }
  return values;
}

}  // namespace

Shape spatial_attribute(const Attributes& attributes, std::string_view name, int count, std::int64_t lowest) {
  const std::span<const std::int64_t> values = attributes.integers(name);
  if (!values.empty() && std::ssize(values) != count)
    fail<ValueError>("{} has {} entries, and must have {}", name, values.size(), count);
  Shape list = checked_window_setting(name, values, lowest);
  while (list.rank() < count) list.push_back(lowest);
  return list;
}

Shape spatial_sizes(const AnyTensor& x) {
  if (x.rank() < 3) fail<ShapeError>("a tensor of shape {} has no spatial axis after its first two", x.shape());
  return std::span(x.shape().begin() + 2, x.shape().end());
}

void check_window_axes(const Shape& kernel) {
  if (kernel.size() > most_window_axes) fail<ShapeError>("the kernel {} has more than three axes", kernel);
}

std::string refuse_many_axes(const Node& node) {
  return node.attributes.integers("kernel_shape").size() > most_window_axes ? "more than three spatial axes" : "";
}

Windows::Windows(const Attributes& attributes, const Shape& kernel_sizes)
    : auto_pad(attributes.choice<AutoPad>("auto_pad", "NOTSET",
                                          {{"NOTSET", AutoPad::explicit_pads},
                                           {"", AutoPad::explicit_pads},
                                           {"VALID", AutoPad::valid},
                                           {"SAME_UPPER", AutoPad::same_upper},
                                           {"SAME_LOWER", AutoPad::same_lower}})),
      ceil_mode(attributes.flag("ceil_mode")) {
  if (kernel_sizes.empty()) fail<ValueError>("kernel_shape is missing");
  kernel = checked_window_setting("the shape of the kernel", {kernel_sizes.data(), kernel_sizes.size()}, 1);
  const std::span<const std::int64_t> stated = attributes.integers("kernel_shape");
  if (!stated.empty() && !std::ranges::equal(stated, kernel))
    fail<ShapeError>("kernel_shape differs from {}, which the weight has", kernel);
  stride = spatial_attribute(attributes, "strides", axes(), 1);
  dilation = spatial_attribute(attributes, "dilations", axes(), 1);
  const Shape pads = spatial_attribute(attributes, "pads", 2 * axes(), 0);
  for (int axis = 0; axis < axes(); ++axis) {
    before.push_back(auto_pad == AutoPad::explicit_pads ? pads[axis] : 0);
    after.push_back(auto_pad == AutoPad::explicit_pads ? pads[axes() + axis] : 0);
  }
}

Windows Windows::over(const Attributes& attributes, const Shape& kernel_sizes, const Shape& sizes) {
  check_window_axes(kernel_sizes);
  Windows windows(attributes, kernel_sizes);
  if (sizes.rank() != windows.axes())
    fail<ShapeError>("the kernel {} and the spatial sizes {} differ in their number of axes", windows.kernel, sizes);
  for (int axis = 0; axis < windows.axes(); ++axis) {
    const std::int64_t size = sizes[axis];
    if (size < 0 || size > std::int64_t{1} << 60) fail<ShapeError>("the spatial sizes {} are out of range", sizes);
    if (windows.auto_pad == AutoPad::same_upper || windows.auto_pad == AutoPad::same_lower) {
      const std::int64_t last_start = (size - 1) / windows.stride[axis] * windows.stride[axis];
      windows.split_padding(axis, size == 0 ? 0 : last_start + windows.span(axis) - size);
    }
    windows.outputs.push_back(windows.count(axis, size, windows.after[axis], windows.ceil_mode));
    if (windows.outputs[axis] == 0) {
      fail<ShapeError>("a kernel of {} with dilations {} does not fit in the sizes {} with pads {} and {}",
                       windows.kernel, windows.dilation, sizes, windows.before, windows.after);
    }
  }
  return windows;
}

std::int64_t Windows::count(int axis, std::int64_t size, std::int64_t padding_after, bool rounds_up) const {
  const std::int64_t room = size + before[axis] + padding_after - span(axis) + (rounds_up ? stride[axis] - 1 : 0);
  if (room < 0) return 0;
  const std::int64_t last = room / stride[axis];
  // Rounding up adds no window that starts beyond the input.
  return rounds_up && last * stride[axis] >= size + before[axis] ? last : last + 1;
}

void Windows::split_padding(int axis, std::int64_t total) {
  total = std::max<std::int64_t>(total, 0);
  before[axis] = auto_pad == AutoPad::same_upper ? total / 2 : total - total / 2;
  after[axis] = total - before[axis];
}

AnyTensor Windows::padded(const AnyTensor& x, const PadOptions& options) const {
  std::vector<AxisPadding> amounts;
  for (int axis = 0; axis < axes(); ++axis) {
    const std::int64_t missing = reach(axis) - before[axis] - x.dim(2 + axis);
    amounts.push_back({.axis = 2 + axis, .before = before[axis], .after = std::max<std::int64_t>(missing, 0)});
  }
  AnyTensor result = pad(x, amounts, options);
  for (int axis = 0; axis < axes(); ++axis) result = result.narrow(2 + axis, 0, reach(axis));
  return result;
}

}  // namespace kiln::onnx
