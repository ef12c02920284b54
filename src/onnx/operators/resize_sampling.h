// How Resize samples its input.
#pragma once

#include <cstdint>
#include <span>

#include "kiln/tensor.h"

namespace kiln::onnx {

struct ResizeMethod {
  enum class Filter : std::uint8_t { nearest, linear, cubic };
  enum class Coordinates : std::uint8_t {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_half_pixel_for_nn,
    tf_crop_and_resize,
  };
  /// The last is that of the opsets before 11: up where an axis shrinks, and otherwise down.
  enum class Rounding : std::uint8_t { half_down, half_up, down, up, by_scale };

  Filter filter;
  Coordinates coordinates;
  Rounding rounding;
  double cubic_coefficient;
  bool excludes_outside;
  bool antialiases;
  double extrapolation_value;
};

struct AxisResize {
  bool is_unchanged() const { return from == to && new_pixels == old_pixels && start == 0 && end == 1; }
  double scale() const { return new_pixels / old_pixels; }

  std::int64_t from;
  std::int64_t to;
  /// The scale is kept as a fraction, so that one that comes from sizes gives exact positions.
  double new_pixels = 1;
  double old_pixels = 1;
  /// Whether the node gives the scale itself, as a float.
  bool is_by_factor = false;
  /// The region of `tf_crop_and_resize`.
  double start = 0;
  double end = 1;
};

/// There is an entry of `axes` for each axis of `x`, and neither `x` nor the result is empty.
AnyTensor resized(const AnyTensor& x, std::span<const AxisResize> axes, const ResizeMethod& method);

/// Keys's cubic with the parameter `a`, at distances that are not negative.
AnyTensor cubic_filter(const AnyTensor& distance, double a);

}  // namespace kiln::onnx
