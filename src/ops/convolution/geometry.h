// What convolution and pooling share: checking their settings, and the sums over windows in which both are written.
#pragma once

#include <cstdint>

#include "backend/convolution_geometry.h"
#include "kiln/any_tensor.h"

namespace kiln::detail {

/// Throws `ValueError` unless each of `values` is at least `lowest`, and small enough that no product of two overflows.
void check_window_setting(const char* operation, const char* name, const Shape& values, std::int64_t lowest);

/// Throws `ShapeError` unless `x` is [batch, channels, sizes...] or [channels, sizes...] with `axes` sizes.
void check_has_channels(const char* operation, const AnyTensor& x, int axes);

/// The windows over the last axes of `shape` that fit between its padding, or with `ceil_mode` that start before the
/// padding at its end. Throws `ShapeError` if there is none, and as `check_window_setting`.
ConvolutionGeometry fitted_geometry(const char* operation, const Shape& shape, const Shape& kernel, const Shape& stride,
                                    const Shape& padding, const Shape& dilation, bool ceil_mode);

/// `shape` with its last `axes` sizes replaced by the numbers of windows.
Shape pooled_shape(Shape shape, const ConvolutionGeometry& geometry, int axes);

}  // namespace kiln::detail
