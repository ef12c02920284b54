// Max pooling and resizing, as they are described to a back end. Average pooling is a depthwise convolution.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/convolution_geometry.h"
#include "kiln/dtype.h"

namespace kiln::detail {

/// The maximum of each window in each of some planes. The windows slide along two axes at most, and each has
/// at least one tap inside its plane.
struct MaxPool {
  /// Whether one window covers a whole plane.
  bool is_global() const {
    return std::ranges::all_of(geometry.axes, [](const ConvolutionAxis& axis) {
      return axis.outputs == 1 && axis.dilation == 1 && axis.taps - axis.padding >= axis.inputs;
    });
  }

  ConvolutionGeometry geometry;
  std::int64_t planes;
  DType dtype;
  /// The input is [planes / interleaved, pixels..., interleaved], so 1 means that it is row-major. The results always
  /// are.
  std::int64_t interleaved = 1;
};

/// An axis that goes from `entries` to `points` elements. Each point is a weighted sum of `taps` entries, in which an
/// entry with a weight of zero has no effect.
struct ResizedAxis {
  std::int64_t entries;
  std::int64_t points;
  std::int64_t taps = 1;
  /// Both tables are [taps, points]. Without indices the axis is copied, and without weights they are all 1.
  const std::int64_t* indices = nullptr;
  const float* weights = nullptr;

  bool is_copied() const { return indices == nullptr; }
  std::int64_t index(std::int64_t tap, std::int64_t point) const {
    return is_copied() ? point : indices[tap * points + point];
  }
  float weight(std::int64_t tap, std::int64_t point) const {
    return weights == nullptr ? 1 : weights[tap * points + point];
  }
};

/// Resizes images [batch, channels, height, width], down and then across, to a row-major result of the same dtype. Sums
/// are computed in f32, and u8 is rounded and clamped at the end. The elements of an input's row are adjacent, or else
/// those of all its channels are, interleaved, and number at most `max_interleaved_row`.
struct Resize {
  DType dtype;
  /// Each point is a copy of one entry, and the indices never decrease.
  bool nearest;
  ResizedAxis down;
  ResizedAxis across;
};

inline constexpr std::int64_t max_interleaved_row = 1 << 16;

}  // namespace kiln::detail
