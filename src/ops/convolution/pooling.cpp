// Checks the settings of pooling, and finds the bounds of its windows.
#include "ops/convolution/pooling.h"

#include <algorithm>

#include "core/fail.h"
#include "kiln/creation.h"
#include "ops/convolution/geometry.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

void check_poolable(const char* operation, const AnyTensor& x, int axes) {
  check_has_channels(operation, x, axes);
  if (std::find(x.shape().end() - axes, x.shape().end(), 0) != x.shape().end()) {
    fail<ShapeError>("{}: the input {} is empty along an axis that is pooled", operation, x.shape());
  }
}

/// A window can step over an input that is shorter than the dilation.
bool misses_input(const ConvolutionAxis& axis) {
  for (std::int64_t window = 0; axis.dilation > axis.inputs && window < axis.outputs; ++window) {
    const std::int64_t start = axis.source(window, 0);
    if (start < 0 && (start % axis.dilation + axis.dilation) % axis.dilation >= axis.inputs) return true;
  }
  return false;
}

AnyTensor index_column(std::int64_t count, Device device) {
  return arange(0, count, 1, Int, {.device = device}).unsqueeze(1);
}

}  // namespace

ConvolutionGeometry pooling_geometry(const char* operation, const AnyTensor& x, const PoolSettings& settings) {
  const Shape& kernel = settings.kernel;
  check_poolable(operation, x, kernel.rank());
  Shape stride = settings.stride;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (stride[axis] == 0) stride[axis] = kernel[axis];
  }
  const ConvolutionGeometry geometry =
      fitted_geometry(operation, x.shape(), kernel, stride, settings.padding, settings.dilation, settings.ceil_mode);
  for (const ConvolutionAxis& axis : geometry.axes) {
    if (axis.padding > axis.taps / 2) {
      fail<ValueError>("{}: padding {} is more than half of the kernel {}", operation, settings.padding, kernel);
    }
    if (misses_input(axis)) {
      fail<ShapeError>("{}: with dilation {} and padding {}, a window has no element of the input {}", operation,
                       settings.dilation, settings.padding, x.shape());
    }
  }
  return geometry;
}

std::optional<ConvolutionGeometry> regular_geometry(const char* operation, const AnyTensor& x, const Shape& sizes) {
  check_poolable(operation, x, sizes.rank());
  check_spatial_setting(operation, "size", sizes, 1);
  ConvolutionGeometry geometry;
  bool is_regular = true;
  for (int back = -sizes.rank(); back < 0; ++back) {
    checked_count(operation, {x.dim(back), sizes[back] + 1});
    const std::int64_t taps = x.dim(back) / sizes[back];
    geometry.axes[max_spatial_axes + back] = {x.dim(back), sizes[back], taps, taps};
    is_regular = is_regular && x.dim(back) % sizes[back] == 0;
  }
  return is_regular ? std::optional(geometry) : std::nullopt;
}

WindowBounds WindowBounds::of(const ConvolutionAxis& axis, Device device) {
  const AnyTensor start = index_column(axis.outputs, device) * axis.stride - axis.padding;
  const AnyTensor first = maximum(start, start % axis.dilation);
  const AnyTensor end = minimum(start + (axis.span() - 1), axis.inputs - 1);
  return {first, end - (end - first) % axis.dilation, axis.dilation, std::min(axis.taps, axis.inputs)};
}

WindowBounds WindowBounds::adaptive(std::int64_t inputs, std::int64_t outputs, Device device) {
  const AnyTensor scaled = index_column(outputs, device) * inputs;
  return {scaled / outputs, (scaled + (inputs - 1)) / outputs, 1,
          std::min((inputs + 2 * outputs - 2) / outputs, inputs)};
}

AnyTensor WindowBounds::coordinates() const { return first + index_column(taps, first.device()).transpose() * step; }

}  // namespace kiln::detail
