// The geometry that convolution and pooling share.
#pragma once

#include <array>
#include <cstdint>

namespace kiln::detail {

/// How a kernel or a pooling window slides along one axis. It may reach beyond the input at either end.
struct ConvolutionAxis {
  /// The index in the input that `tap` reads for `output`. A tap is one position in the kernel.
  std::int64_t source(std::int64_t output, std::int64_t tap) const {
    return output * stride + tap * dilation - padding;
  }

  /// The number of inputs from the first tap to the last, both included.
  std::int64_t span() const { return (taps - 1) * dilation + 1; }

  /// Whether each output reads only the input with the same index.
  bool is_pointwise() const { return taps == 1 && padding == 0 && inputs == outputs && (stride == 1 || outputs == 1); }

  std::int64_t inputs = 1;
  std::int64_t outputs = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding = 0;
};

inline constexpr int max_spatial_axes = 3;

/// The axes are depth, height and width. Operations on fewer axes leave the first ones at their defaults.
struct ConvolutionGeometry {
  std::int64_t inputs() const { return axes[0].inputs * axes[1].inputs * axes[2].inputs; }
  std::int64_t outputs() const { return axes[0].outputs * axes[1].outputs * axes[2].outputs; }
  std::int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }

  std::array<ConvolutionAxis, max_spatial_axes> axes;
};

}  // namespace kiln::detail
