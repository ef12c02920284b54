// The geometry that convolution and pooling share.
#pragma once

#include <array>
#include <cstdint>

namespace kiln::detail {

/// Windows that slide along one axis. They may reach beyond the input at either end.
struct WindowAxis {
  /// Where in the input a tap of a window lies.
  std::int64_t source(std::int64_t window, std::int64_t tap) const {
    return window * stride + tap * dilation - padding;
  }

  /// The distance from a window's first tap to its last, both included.
  std::int64_t span() const { return (taps - 1) * dilation + 1; }

  /// Whether each window is just the input element with its index.
  bool is_pointwise() const { return taps == 1 && padding == 0 && inputs == outputs && (stride == 1 || outputs == 1); }

  std::int64_t inputs = 1;
  std::int64_t outputs = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t padding = 0;
};

inline constexpr int max_window_axes = 3;

/// Depth, height and width. Operations on fewer axes leave the first ones at their defaults.
struct ConvolutionGeometry {
  std::int64_t inputs() const { return axes[0].inputs * axes[1].inputs * axes[2].inputs; }
  std::int64_t outputs() const { return axes[0].outputs * axes[1].outputs * axes[2].outputs; }
  std::int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }

  std::array<WindowAxis, max_window_axes> axes;
};

}  // namespace kiln::detail
