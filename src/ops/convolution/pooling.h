// The windows of max and average pooling.
#pragma once

#include <optional>

#include "backend/convolution_geometry.h"
#include "kiln/pooling.h"

namespace kiln::detail {

/// Throws unless `settings` fit `x`, and every window has an element.
ConvolutionGeometry pooling_geometry(const char* operation, const AnyTensor& x, const PoolSettings& settings);

/// Throws unless `x` can be pooled to `sizes`. Gives the windows if they are of one size and evenly spaced.
std::optional<ConvolutionGeometry> regular_geometry(const char* operation, const AnyTensor& x, const Shape& sizes);

/// The elements of each window along one axis: Int columns [windows, 1] of the first and the last, both inside the
/// input, and the distance between them.
struct WindowBounds {
  static WindowBounds of(const WindowAxis& axis, Device device);
  static WindowBounds adaptive(std::int64_t inputs, std::int64_t outputs, Device device);

  /// [windows, taps], where the taps of a short window go on beyond `last`.
  AnyTensor coordinates() const;

  AnyTensor first;
  AnyTensor last;
  std::int64_t step;
  /// No window has more elements.
  std::int64_t taps;
};

}  // namespace kiln::detail
