// What convolution and pooling share: checking their settings, and the sums over windows in which both are written.
#pragma once

#include <array>
#include <cstdint>

#include "backend/convolution.h"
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
Shape with_window_counts(Shape shape, const ConvolutionGeometry& geometry, int axes);

/// The sum of input * weight * output over a convolution's connections is linear in each of the three. Its gradient by
/// the output is the convolution, and by the others the transposes, so the three are closed under differentiation.
struct ConvolutionForm {
  enum Part : std::uint8_t { input, weight, output };

  /// Computes `wanted` from the other two of `parts`, which have the convolution's dtype.
  AnyTensor solve(Part wanted, const std::array<AnyTensor, 3>& parts) const;

  Convolution convolution;
  /// Any shapes with the elements that `Convolution` describes.
  std::array<Shape, 3> shapes;
};

}  // namespace kiln::detail
