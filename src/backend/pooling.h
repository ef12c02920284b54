// Max pooling and resizing, as they are described to a back end. Average pooling is a depthwise convolution.
#pragma once

#include <cstdint>

#include "backend/convolution_geometry.h"
#include "kiln/dtype.h"

namespace kiln::detail {

/// The maximum of each window in each of some row-major planes. The windows slide along two axes at most, and each has
/// at least one tap inside its plane.
struct MaxPool {
  ConvolutionGeometry geometry;
  std::int64_t planes;
  DType dtype;
};

/// Resizes one axis, from [outer, entries, inner] to [outer, points, inner]. Each point is a weighted sum of `taps`
/// entries. An entry with a weight of zero is not read.
struct Resize {
  std::int64_t outer;
  std::int64_t entries;
  std::int64_t inner;
  std::int64_t points;
  std::int64_t taps;
  DType dtype;
  /// Both tables are [taps, points]. `Backend::supports` does not read them.
  const std::int64_t* indices = nullptr;
  const float* weights = nullptr;
};

}  // namespace kiln::detail
