// Resizing, one axis at a time, so that the work is the sum and not the product of the axes' taps.
#include <algorithm>
#include <cmath>
#include <utility>

#include "kiln/vision.h"
#include "ops/checks.h"
#include "ops/indexing/selection.h"
#include "ops/network/taps.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

struct AxisResizing {
  int axis;
  std::int64_t from;
  std::int64_t to;
  /// The distance between new pixels, in old ones.
  double step;
};

bool picks_one_pixel(Interpolation mode) {
  return mode == Interpolation::nearest || mode == Interpolation::nearest_exact;
}

/// 0, 1, ... in f64.
AnyTensor pixel_numbers(std::int64_t count, Device device) { return arange(0, count, 1, Float, {DType::f64, device}); }

/// PyTorch rounds the step and the positions to f32, which decides between two pixels at their boundary. So does this,
/// for axes that are short enough for it to decide no more than that.
AnyTensor nearest_pixels(const AxisResizing& along, Interpolation mode, Device device) {
  const DType precision = std::max(along.from, along.to) <= (1 << 20) ? DType::f32 : DType::f64;
  const AnyTensor pixels = in_dtype(pixel_numbers(along.to, device), precision);
  const AnyTensor positions = (mode == Interpolation::nearest ? pixels : pixels + 0.5) * along.step;
  return minimum(positions.to(DType::i64), along.from - 1);
}

Taps plain_taps(const AxisResizing& along, const Resizing& resizing, Device device) {
  const AnyTensor pixels = pixel_numbers(along.to, device).unsqueeze(0);
  AnyTensor positions = resizing.align_corners ? pixels * along.step : (pixels + 0.5) * along.step - 0.5;
  if (resizing.mode == Interpolation::linear) positions = relu(positions);
  return taps_at(positions, along.from, {.mode = resizing.mode, .padding = GridPadding::border});
}

/// The filter is stretched to the new pixels if they are the larger, cut at the ends of the axis, and normalized.
Taps antialiased_taps(const AxisResizing& along, Interpolation mode, Device device) {
  const double stretch = std::max(along.step, 1.0);
  const double reach = (mode == Interpolation::linear ? 1 : 2) * stretch;
  const auto count = static_cast<std::int64_t>(std::min(std::ceil(2 * reach), static_cast<double>(along.from)));
  const AnyTensor centres = (pixel_numbers(along.to, device) + 0.5) * along.step - 0.5;
  const AnyTensor first = relu(floor(centres - reach) + 1);
  const AnyTensor last = minimum(minimum(floor(centres + reach), along.from - 1), first + (count - 1));
  const AnyTensor pixels = minimum(first + pixel_numbers(count, device).unsqueeze(1), last);

  const AnyTensor distance = abs(pixels - centres) / stretch;
  const AnyTensor filter = mode == Interpolation::linear
                               ? relu(1 - distance)
                               : where(distance < 1, cubic_near(distance, -0.5), cubic_far(distance, -0.5));
  // Taps to spare share the last pixel. With a weight of zero they would make NaN of an infinity.
  const AnyTensor weights = filter / where(pixels == last, count - (last - first), 1);
  return {pixels.to(DType::i64).unsqueeze(0), (weights / reduce_keeping(Fold::sum, weights, {0})).unsqueeze(0)};
}

AnyTensor resized_along(const AnyTensor& x, const AxisResizing& along, const Resizing& resizing) {
  Shape shape = x.shape();
  shape[along.axis] = along.to;
  if (picks_one_pixel(resizing.mode)) {
    AnyTensor places = nearest_pixels(along, resizing.mode, x.device());
    while (places.rank() < x.rank() - along.axis) places = places.unsqueeze(-1);
    return gather_unchecked(x, along.axis, places.expand(shape));
  }
  Taps taps =
      resizing.antialias ? antialiased_taps(along, resizing.mode, x.device()) : plain_taps(along, resizing, x.device());
  taps.weights = in_dtype(taps.weights, x.dtype());
  std::int64_t inner = 1;
  for (int axis = along.axis + 1; axis < x.rank(); ++axis) inner *= x.dim(axis);
  return blend_taps(x.reshape({1, -1, along.from, inner}), taps).reshape(shape);
}

void check_resizing(const AnyTensor& x, const Resizing& resizing) {
  if (x.rank() != resizing.size.rank() + 2) {
    fail<ShapeError>(
        "interpolate: {} is not [batch, channels] and {} more axes; for one or three use as<3>() or as<5>()", x.shape(),
        resizing.size.rank());
  }
  if (picks_one_pixel(resizing.mode)) {
    if (resizing.align_corners) fail<ValueError>("interpolate: align_corners needs the linear or the cubic mode");
    if (resizing.antialias) fail<ValueError>("interpolate: antialias needs the linear or the cubic mode");
  } else if (x.kind() != Float && x.dtype() != DType::u8) {
    fail<TypeError>("interpolate: the linear and cubic modes take Float and u8 tensors, not {}", x.dtype());
  }
}

std::int64_t scaled_size(const Shape& shape, int axis, double factor) {
  if (!(factor > 0) || std::isinf(factor))
    fail<ValueError>("interpolate: the scale factor {} is not positive and finite", factor);
  const double size = std::floor(static_cast<double>(shape[axis]) * factor);
  if (size < 1 || size >= 0x1p62) {
    fail<ShapeError>("interpolate: the scale factor {} would give axis {} of {} the size {}", factor, axis, shape,
                     size);
  }
  return static_cast<std::int64_t>(size);
}

/// Whether positions follow a scale factor rather than the sizes that it was rounded to. The exceptions are PyTorch's.
bool follows_factor(const Resizing& resizing, std::int64_t from, std::int64_t to) {
  if (resizing.mode == Interpolation::nearest) return to != from && to - from != from;
  return to != from || (resizing.mode != Interpolation::linear && !resizing.antialias);
}

PoolVector<AxisResizing> checked_axis_resizings(const Shape& shape, const Resizing& resizing) {
  const auto is_given = [](const auto& list) {
    return std::any_of(list.begin(), list.end(), [](auto value) { return value != 0; });
  };
  const bool by_factor = is_given(resizing.scale_factor);
  if (by_factor == is_given(resizing.size))
    fail<ValueError>("interpolate: give either size or scale_factor, and not as zero");
  PoolVector<AxisResizing> axes;
  for (int axis = 2; axis < shape.rank(); ++axis) {
    const std::int64_t from = shape[axis];
    if (from == 0) fail<ShapeError>("interpolate: axis {} of {} has no pixels", axis, shape);
    const double factor = resizing.scale_factor[axes.size()];
    const std::int64_t to = by_factor ? scaled_size(shape, axis, factor) : resizing.size[axes.size()];
    if (to < 1) fail<ShapeError>("interpolate: {} to {}: the new sizes must be positive", shape, resizing.size);
    double step = by_factor && follows_factor(resizing, from, to) ? 1 / factor
                                                                  : static_cast<double>(from) / static_cast<double>(to);
    if (resizing.align_corners) step = to > 1 ? static_cast<double>(from - 1) / static_cast<double>(to - 1) : 0;
    axes.push_back({axis, from, to, step});
  }
  return axes;
}

}  // namespace

AnyTensor interpolate(const AnyTensor& x, const Resizing& resizing) {
  check_resizing(x, resizing);
  PoolVector<AxisResizing> axes = checked_axis_resizings(x.shape(), resizing);
  Shape shape = x.shape();
  for (const AxisResizing& along : axes) shape[along.axis] = along.to;
  if (checked_count("interpolate", shape) == 0) return plain(x).clone().reshape(shape);

  // The last axis costs most, for its taps are gathered one by one. So it goes when the tensor is smallest.
  const auto turn = [&](const AxisResizing& along) {
    return std::pair(along.axis == x.rank() - 1 ? 1 : (along.to < along.from ? 0 : 2), along.axis);
  };
  std::sort(axes.begin(), axes.end(), [&](const AxisResizing& a, const AxisResizing& b) { return turn(a) < turn(b); });

  const bool rounds = x.kind() != Float && !picks_one_pixel(resizing.mode);
  AnyTensor result = picks_one_pixel(resizing.mode) && !x.requires_grad()
                         ? x.clone()
                         : x.to(rounds ? DType::f32 : arithmetic_dtype(x.dtype()));
  for (const AxisResizing& along : axes) {
    if (along.from != along.to || along.step != 1) result = resized_along(result, along, resizing);
  }
  if (rounds) result = round(minimum(relu(result), 255));
  return in_dtype(result, plain_dtype(x.dtype()));
}

}  // namespace kiln::detail
