/// \file
/// Resampling images, which are [batch, channels, height, width], and choosing among detected boxes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kiln/detail/named_only.h"
#include "kiln/detail/tensor_field.h"
#include "kiln/spatial.h"
#include "kiln/tensor.h"

namespace kiln {
namespace detail {

inline constexpr char deform_mask_name[] = "deform_conv2d: mask";

}  // namespace detail

/// How a value between pixels is found.
enum class Interpolation : std::uint8_t {
  /// In `interpolate`, the pixel under the new pixel's first corner, as in PyTorch and OpenCV. In `grid_sample`, the
  /// closest one.
  nearest,
  /// The pixel under the new pixel's centre, as in Pillow. Only for `interpolate`.
  nearest_exact,
  /// From two pixels along each axis.
  linear,
  /// From four, by Keys's cubic with a = -0.75, or -0.5 if antialiased. It can overshoot the input's range.
  cubic,
  bilinear = linear,
  bicubic = cubic,
};

/// `N` factors, given one by one or once for all: `.scale_factor = {2, 0.5}`, `.scale_factor = 2`.
template <int N>
class SpatialFactors {
 public:
  template <detail::Number... Values>
    requires(sizeof...(Values) > 0)
  constexpr SpatialFactors(const Values&... values) {
    static_assert(sizeof...(Values) == 1 || sizeof...(Values) == N,
                  "kiln: give one value for all spatial axes, or one for each");
    const double given[] = {static_cast<double>(values)...};
    for (std::size_t axis = 0; axis < values_.size(); ++axis) values_[axis] = given[axis % sizeof...(Values)];
  }

  constexpr std::span<const double> values() const { return values_; }

 private:
  std::array<double, static_cast<std::size_t>(N)> values_ = {};
};

/// The settings of `interpolate` for `N` spatial axes. Give either `size` or `scale_factor`.
template <int N = 2>
struct InterpolateOptions {
  detail::NamedOnly named = {};
  Spatial<N> size = 0;
  /// The new size is rounded down, but positions follow the factor itself, taken as the simplest fraction that rounds
  /// to it: 1.1 is 11/10.
  SpatialFactors<N> scale_factor = 0;
  Interpolation mode = Interpolation::nearest;
  /// Lines up the centres of the corner pixels rather than their outer edges. Not for the nearest modes.
  bool align_corners = false;
  /// Widens the filter when shrinking, so that every pixel counts, as in Pillow. Not for the nearest modes.
  bool antialias = false;
};

/// What `grid_sample` finds outside the image.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  Interpolation mode = Interpolation::bilinear;
  GridPadding padding = GridPadding::zeros;
  /// Whether -1 and 1 are the centres of the corner pixels rather than their outer edges.
  bool align_corners = false;
};

struct DeformConv2dOptions {
  detail::NamedOnly named = {};
  Spatial<2> stride = 1;
  Spatial<2> padding = 0;
  Spatial<2> dilation = 1;
  std::int64_t groups = 1;
  /// The input channels fall into this many runs, each with its own offsets and mask.
  std::int64_t offset_groups = 1;
  /// A factor for each sample, [batch, offset_groups * kernel height * kernel width, out height, out width].
  detail::TensorField<detail::deform_mask_name, dynamic> mask = {};
};

namespace detail {

/// `InterpolateOptions` for any number of axes, for the length of one call.
struct Resizing {
  Shape size;
  std::span<const double> scale_factor;
  Interpolation mode;
  bool align_corners;
  bool antialias;
};

AnyTensor interpolate(const AnyTensor& x, const Resizing& resizing);
AnyTensor grid_sample(const AnyTensor& x, const AnyTensor& grid, const GridSampleOptions& options);
AnyTensor deform_conv2d(const AnyTensor& x, const AnyTensor& offset, const AnyTensor& weight, const AnyTensor* bias,
                        const DeformConv2dOptions& options);
AnyTensor nms(const AnyTensor& boxes, const AnyTensor& scores, double iou_threshold);

template <int Rank>
inline constexpr int resized_axes = Rank >= 3 && Rank <= 5 ? Rank - 2 : 2;

template <int Rank, Kind K>
auto& grid_sample_operand(const Tensor<Rank, K>& x) {
  KILN_REQUIRE_KIND("grid_sample", x, floats, "grid_sample needs Float tensors; convert with .to<Float>()");
  KILN_REQUIRE_RANK("grid_sample", x, 4, 4,
                    "grid_sample needs images [batch, channels, height, width] and a grid [batch, rows, columns, 2]");
  return untyped(x);
}

template <int Rank, Kind K>
auto& deform_operand(const Tensor<Rank, K>& x) {
  KILN_REQUIRE_RANK("deform_conv2d", x, 4, 4, "deform_conv2d needs an input, offsets and a weight of four axes each");
  return float_operand("deform_conv2d", x);
}

}  // namespace detail

/// Resizes the one to three axes after [batch, channels]: `interpolate(x, {.size = {32, 48}, .mode = ...})`. If the
/// rank is not static, braces stand for two of them; pass an `InterpolateOptions<1>` or `<3>` for others. The nearest
/// modes take every real dtype, and the others `Float` and u8, which is rounded and clamped once. Positions are exact,
/// and a pixel with a weight of zero has no effect, even if it is infinite or NaN. Throws `ShapeError` for an empty
/// spatial axis, and `ValueError` for options that do not go together.
template <int Rank, Kind K, int N = detail::resized_axes<Rank>>
[[nodiscard]] Tensor<Rank, K> interpolate(const Tensor<Rank, K>& x, const InterpolateOptions<N>& options) {
  KILN_REQUIRE_RANK("interpolate", x, 3, 5,
                    "interpolate needs [batch, channels] and one to three more axes; use unsqueeze");
  static_assert(Rank < 3 || Rank > 5 || Rank == N + 2, "kiln: interpolate needs options for each spatial axis");
  return detail::typed<Rank, K>(detail::interpolate(
      detail::operand_in<detail::kinds::ordered>("interpolate", x),
      {options.size.values(), options.scale_factor.values(), options.mode, options.align_corners, options.antialias}));
}

/// The images' values at the points of `grid` [batch, rows, columns, 2], as [batch, channels, rows, columns]. A point
/// is (x, y), each from -1 to 1 across the image. A coordinate that is NaN gives NaN, as does reflecting an infinity.
/// Throws `ShapeError` for other shapes, or images without pixels.
template <int Rank, Kind K, int GridRank, Kind GridKind>
[[nodiscard]] auto grid_sample(const Tensor<Rank, K>& x, const Tensor<GridRank, GridKind>& grid,
                               const GridSampleOptions& options = {}) {
  return detail::typed<4, K, GridKind>(
      detail::grid_sample(detail::grid_sample_operand(x), detail::grid_sample_operand(grid), options));
}

/// A convolution whose every tap is moved by its own offset, and read bilinearly with zeros outside the image, as in
/// torchvision. `weight` is [out channels, channels / groups, kernel height, kernel width]. `offset` is [batch,
/// offset_groups * kernel height * kernel width * 2, out height, out width], in pixels, with y before x for each tap.
/// Throws `ShapeError` for sizes that do not agree, and `ValueError` for an option out of range.
template <int Rank, Kind K, detail::TensorHandle Offset, detail::TensorHandle Weight>
[[nodiscard]] auto deform_conv2d(const Tensor<Rank, K>& x, const Offset& offset, const Weight& weight,
                                 const DeformConv2dOptions& options = {}) {
  return detail::typed<4, K, detail::static_kind<Offset>, detail::static_kind<Weight>>(detail::deform_conv2d(
      detail::deform_operand(x), detail::deform_operand(offset), detail::deform_operand(weight), nullptr, options));
}
template <int Rank, Kind K, detail::TensorHandle Offset, detail::TensorHandle Weight, detail::TensorHandle Bias>
[[nodiscard]] auto deform_conv2d(const Tensor<Rank, K>& x, const Offset& offset, const Weight& weight, const Bias& bias,
                                 const DeformConv2dOptions& options = {}) {
  KILN_REQUIRE_RANK("deform_conv2d", bias, 1, 1, "deform_conv2d needs a bias of one axis");
  return detail::typed<4, K, detail::static_kind<Offset>, detail::static_kind<Weight>, detail::static_kind<Bias>>(
      detail::deform_conv2d(detail::deform_operand(x), detail::deform_operand(offset), detail::deform_operand(weight),
                            &detail::float_operand("deform_conv2d", bias), options));
}

/// Non-maximum suppression: the indices of the boxes that are kept, by falling score. A box is dropped if its
/// intersection over union with a kept one that comes before it is above the threshold. `boxes` is [count, 4], each
/// (x1, y1, x2, y2). Of equal scores the first comes first, and NaN is the highest. Throws `ShapeError` unless there
/// is a score for each box, and `ValueError` unless the threshold is from 0 to 1.
template <int Rank, Kind K, int ScoreRank, Kind ScoreKind>
[[nodiscard]] auto nms(const Tensor<Rank, K>& boxes, const Tensor<ScoreRank, ScoreKind>& scores, double iou_threshold) {
  KILN_REQUIRE_KIND("nms", boxes, floats, "nms needs Float tensors; convert with .to<Float>()");
  KILN_REQUIRE_KIND("nms", scores, floats, "nms needs Float tensors; convert with .to<Float>()");
  static_assert(detail::ranks_agree(Rank, 2) && detail::ranks_agree(ScoreRank, 1),
                "kiln: nms needs boxes [count, 4] and scores [count]");
  return detail::typed<1, Int, K, ScoreKind>(detail::nms(boxes, scores, iou_threshold));
}

}  // namespace kiln
