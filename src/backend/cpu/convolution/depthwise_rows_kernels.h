// The inner loops of depthwise convolution along rows.
#pragma once

#include <cstdint>

namespace kiln::detail::cpu {

/// A kernel computes this many rows together, which share their loads.
inline constexpr std::int64_t band_rows_at_once = 4;

/// Some rows of one plane of the result. There are at least `band_rows_at_once`, and each is at least a vector long.
struct Band {
  /// The rows of the input that the windows cover. One element before and after each must be readable.
  const float* const* inputs;
  std::int64_t height;
  std::int64_t width;
  /// The columns of padding before a row, at most 1, and whether the last window has one after it.
  std::int64_t padding;
  bool overhangs;
  const float* weights;
  float* out;
};

using BandKernel = void (*)(const Band& band);

/// The kernel for square windows of `side` that are `stride` apart, or null if there is none.
BandKernel band_kernel(std::int64_t side, std::int64_t stride);

}  // namespace kiln::detail::cpu
