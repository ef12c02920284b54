// Checks the kernel size, stride, padding and dilation, and computes the output sizes from them.
#include "ops/convolution/geometry.h"

#include "core/fail.h"
#include "core/tensor/view.h"

namespace kiln::detail {

void check_spatial_setting(const char* operation, const char* name, const Shape& values, std::int64_t lowest) {
  constexpr std::int64_t highest = std::int64_t{1} << 30;
  for (const std::int64_t value : values) {
    if (value < lowest || value > highest) {
      fail<ValueError>("{}: {} {}: each must be from {} to {}", operation, name, values, lowest, highest);
    }
  }
}

void check_has_channels(const char* operation, const AnyTensor& x, int axes) {
  if (x.rank() != axes + 1 && x.rank() != axes + 2) {
    fail<ShapeError>("{}: the input {} must have {} axes, or {} without the batch", operation, x.shape(), axes + 2,
                     axes + 1);
  }
}

ConvolutionGeometry fitted_geometry(const char* operation, const Shape& shape, const Shape& kernel, const Shape& stride,
                                    const Shape& padding, const Shape& dilation, bool ceil_mode) {
  check_spatial_setting(operation, "kernel", kernel, 1);
  check_spatial_setting(operation, "stride", stride, 1);
  check_spatial_setting(operation, "padding", padding, 0);
  check_spatial_setting(operation, "dilation", dilation, 1);
  ConvolutionGeometry geometry;
  for (int back = -kernel.rank(); back < 0; ++back) {
    ConvolutionAxis& axis = geometry.axes[max_spatial_axes + back];
    axis = {shape[back], 0, kernel[back], stride[back], dilation[back], padding[back]};
    const std::int64_t room = axis.inputs - axis.span() + 2 * axis.padding + (ceil_mode ? axis.stride - 1 : 0);
    if (room < 0) {
      fail<ShapeError>("{}: a kernel of {} with dilation {} does not fit in the input {} with padding {}", operation,
                       kernel, dilation, shape, padding);
    }
    axis.outputs = room / axis.stride + 1;
    if (ceil_mode && axis.source(axis.outputs - 1, 0) >= axis.inputs) --axis.outputs;
  }
  return geometry;
}

Shape pooled_shape(Shape shape, const ConvolutionGeometry& geometry, int axes) {
  for (int back = -axes; back < 0; ++back) shape[back] = geometry.axes[max_spatial_axes + back].outputs;
  return shape;
}

bool has_channels_last(const AnyTensor& x, int axes) {
  if (x.is_contiguous()) return false;
  const int channels = x.rank() - axes - 1;
  Axes order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != channels) order.push_back(axis);
  }
  order.push_back(channels);
  return permuted(view_of(x).layout, order).is_contiguous();
}

}  // namespace kiln::detail
