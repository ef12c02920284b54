// The checks of settings and the output sizes that convolution and pooling share.
#pragma once

#include <cstdint>

#include "backend/convolution_geometry.h"
#include "kiln/any_tensor.h"

namespace kiln::detail {

/// Throws `ValueError` unless each of `values` is at least `lowest`, and small enough that no product of two overflows.
void check_spatial_setting(const char* operation, const char* name, const Shape& values, std::int64_t lowest);

/// Throws `ShapeError` unless `x` is [batch, channels, sizes...] or [channels, sizes...] with `axes` sizes.
void check_has_channels(const char* operation, const AnyTensor& x, int axes);

/// The geometry for the last axes of `shape`. It has an output wherever the kernel fits in the padded input, and with
/// `ceil_mode` also where it only starts before the padding at the end. Throws `ShapeError` if there is no output, and
/// otherwise as `check_spatial_setting` does.
ConvolutionGeometry fitted_geometry(const char* operation, const Shape& shape, const Shape& kernel, const Shape& stride,
                                    const Shape& padding, const Shape& dilation, bool ceil_mode);

/// `shape` with its last `axes` sizes replaced by the output sizes of `geometry`.
Shape pooled_shape(Shape shape, const ConvolutionGeometry& geometry, int axes);

/// Whether `x` is not row-major, but would be with its channels moved behind the `axes` axes that follow them.
bool has_channels_last(const AnyTensor& x, int axes);

}  // namespace kiln::detail
