// What max and average pooling share: their checks, and the bounds of their windows.
#pragma once

#include <array>
#include <optional>

#include "backend/convolution_geometry.h"
#include "kiln/pooling.h"

namespace kiln::detail {

/// The name of an operation over one, two and three axes.
using PoolingNames = std::array<const char*, max_spatial_axes>;

/// Throws unless `settings` fit `x`, and every window has an element.
ConvolutionGeometry pooling_geometry(const char* operation, const AnyTensor& x, const PoolSettings& settings);

/// Throws unless `x` can be pooled to `sizes`. Returns the geometry if the windows are of one size and evenly spaced.
std::optional<ConvolutionGeometry> regular_geometry(const char* operation, const AnyTensor& x, const Shape& sizes);

/// The bounds of each pooling window along one axis. `first` and `last` are Int tensors of [windows, 1], with indices
/// inside the input, and `step` is the distance between the taps.
struct WindowBounds {
  static WindowBounds of(const ConvolutionAxis& axis, Device device);
  static WindowBounds adaptive(std::int64_t inputs, std::int64_t outputs, Device device);

  /// The index of each tap, as [windows, taps]. The taps of a short window go on beyond `last`.
  AnyTensor coordinates() const;

  AnyTensor first;
  AnyTensor last;
  std::int64_t step;
  /// No window has more elements.
  std::int64_t taps;
};

}  // namespace kiln::detail
