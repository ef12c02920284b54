// `interpolate` finds the taps of each axis, and gives them to a kernel for images. Its reference implementation
// resizes one axis at a time, so that its work grows with the sum and not the product of the axes' taps.
#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "autodiff/graph.h"
#include "backend/rounding.h"
#include "kiln/vision.h"
#include "ops/checks.h"
#include "ops/indexing/selection.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"
#include "ops/vision/taps.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

/// The distance between new pixels, in old ones. As a fraction it makes positions exact, so that no rounding decides
/// which pixels a new one is made of.
struct PixelStep {
  std::int64_t old_pixels;
  std::int64_t new_pixels;
};

struct AxisResizing {
  int axis;
  std::int64_t from;
  std::int64_t to;
  PixelStep step;
  /// They have no value if the axis is copied, and no weights in the nearest modes.
  Taps taps = {};
};

bool picks_one_pixel(Interpolation mode) {
  return mode == Interpolation::nearest || mode == Interpolation::nearest_exact;
}

AnyTensor pixel_numbers(std::int64_t count, Device device) { return arange(0, count, 1, Int, {.device = device}); }

/// To stay exact, positions are integers in a unit called a tick. An old pixel is this many ticks wide.
std::int64_t ticks_per_pixel(const AxisResizing& along) { return 2 * along.step.new_pixels; }

/// The first corners of the new pixels, in ticks from that of the first old one.
AnyTensor pixel_corners(const AxisResizing& along, Device device) {
  return pixel_numbers(along.to, device) * (2 * along.step.old_pixels);
}

/// The centres of the new pixels, in ticks from that of the first old one.
AnyTensor pixel_centres(const AxisResizing& along, Device device) {
  return pixel_corners(along, device) + (along.step.old_pixels - along.step.new_pixels);
}

AnyTensor nearest_pixels(const AxisResizing& along, Interpolation mode, Device device) {
  const AnyTensor ticks = pixel_corners(along, device) + (mode == Interpolation::nearest ? 0 : along.step.old_pixels);
  return minimum(ticks / ticks_per_pixel(along), along.from - 1);
}

Taps plain_taps(const AxisResizing& along, const Resizing& resizing, Device device) {
  const AnyTensor ticks = resizing.align_corners ? pixel_corners(along, device) : pixel_centres(along, device);
  AnyTensor positions = ticks.to(DType::f64).unsqueeze(0) / ticks_per_pixel(along);
  if (resizing.mode == Interpolation::linear) positions = minimum(relu(positions), along.from - 1);
  return taps_at(positions, along.from, {.mode = resizing.mode, .padding = GridPadding::border});
}

/// The filter is stretched to the new pixels if they are the larger, cut at the ends of the axis, and normalized.
Taps antialiased_taps(const AxisResizing& along, Interpolation mode, Device device) {
  const std::int64_t pixel = ticks_per_pixel(along);
  const std::int64_t stretch = std::max(2 * along.step.old_pixels, pixel);
  const std::int64_t reach = (mode == Interpolation::linear ? 1 : 2) * stretch;
  const AnyTensor centres = pixel_centres(along, device);
  const AnyTensor first = maximum((centres - reach) / pixel + 1, 0);
  const AnyTensor last = minimum((centres + reach) / pixel, along.from - 1);
  const AnyTensor taps = first + pixel_numbers(std::min(ceil_div(2 * reach, pixel), along.from), device).unsqueeze(1);
  const AnyTensor pixels = minimum(taps, last);

  const AnyTensor distance = abs(pixels * pixel - centres).to(DType::f64) / stretch;
  const AnyTensor filter = mode == Interpolation::linear
                               ? 1 - distance
                               : where(distance < 1, cubic_near(distance, -0.5), cubic_far(distance, -0.5));
  const AnyTensor weights = where(taps <= last, filter, 0);
  return {pixels.unsqueeze(0), (weights / reduce_keeping(ReduceOp::sum, weights, {0})).unsqueeze(0)};
}

Taps taps_along(const AxisResizing& along, const Resizing& resizing, const AnyTensor& x) {
  if (along.from == along.to && along.step.old_pixels == along.step.new_pixels) return {};
  // No position, with the reach of a filter added, has more ticks than these.
  checked_count("interpolate", {along.to, along.step.old_pixels, 16});
  checked_count("interpolate", {along.from, along.step.new_pixels, 16});
  if (picks_one_pixel(resizing.mode)) return {nearest_pixels(along, resizing.mode, x.device()).reshape({1, 1, -1}), {}};
  const Taps taps =
      resizing.antialias ? antialiased_taps(along, resizing.mode, x.device()) : plain_taps(along, resizing, x.device());
  return {taps.indices, in_dtype(taps.weights, x.dtype() == DType::f64 ? DType::f64 : DType::f32)};
}

/// `x` as `resample` takes it for `axis`.
AnyTensor around_axis(const AnyTensor& x, int axis) {
  const ReductionDims dims = dims_along(x.shape(), axis);
  return x.reshape({1, dims.outer, dims.length, dims.inner});
}

Shape with_size(Shape shape, int axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

AnyTensor resized_along(const AnyTensor& x, const AxisResizing& along) {
  const Shape shape = with_size(x.shape(), along.axis, along.to);
  if (along.taps.weights.has_value()) return resample(around_axis(x, along.axis), along.taps).reshape(shape);
  AnyTensor indices = along.taps.indices.reshape({-1});
  while (indices.rank() < x.rank() - along.axis) indices = indices.unsqueeze(-1);
  return gather_unchecked(x, along.axis, indices.expand(shape));
}

/// The axes that are not copied, in the order of the reference implementation. The last axis costs most, for its taps
/// are gathered one by one. So it goes when the tensor is smallest.
PoolVector<AxisResizing> in_turn(PoolVector<AxisResizing> axes) {
  const auto turn = [last = axes.back().axis](const AxisResizing& along) {
    return std::pair(along.axis == last ? 1 : (along.to < along.from ? 0 : 2), along.axis);
  };
  std::ranges::sort(axes, {}, turn);
  std::erase_if(axes, [](const AxisResizing& along) { return !along.taps.indices.has_value(); });
  return axes;
}

AnyTensor interpolate_reference(AnyTensor x, const PoolVector<AxisResizing>& axes, Interpolation mode) {
  const bool rounds = x.kind() != Float && !picks_one_pixel(mode);
  if (rounds) x = x.to(DType::f32);
  for (const AxisResizing& along : in_turn(axes)) x = resized_along(x, along);
  return rounds ? round(minimum(relu(x), 255)) : x;
}

/// Resizes one or two axes in one pass. The result has no value if no kernel does that.
AnyTensor interpolate_by_kernel(const AnyTensor& x, const PoolVector<AxisResizing>& axes, Interpolation mode) {
  if (axes.size() > 2 || x.dtype() == DType::qfloat || (picks_one_pixel(mode) && is_tracked(x))) return {};
  AnyTensor result = unrecorded([&] {
    if (axes.size() == 2) return resize_by_kernel(x, axes[0].taps, axes[1].taps);
    const AnyTensor rows = resize_by_kernel(x.unsqueeze(1), {}, axes[0].taps);
    return rows.has_value() ? rows.squeeze(1) : rows;
  });
  if (!result.has_value() || !is_tracked(x)) return result;
  return record(std::move(result), {&x}, Keeps::captures, [turns = in_turn(axes)](const Backward& step) {
    AnyTensor gradient = step.gradient;
    for (const auto& along : std::views::reverse(turns)) {
      gradient = resample_gradient(around_axis(gradient, along.axis), along.taps, along.from)
                     .reshape(with_size(gradient.shape(), along.axis, along.from));
    }
    return gradient;
  });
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

/// The step of the simplest fraction that rounds to `factor`, such as 11/10 for 1.1: a convergent of its continued
/// fraction. An earlier one serves where the positions along `from` pixels would else overflow.
PixelStep step_of_factor(double factor, std::int64_t from) {
  std::pair<double, double> before = {0, 1};
  std::pair<double, double> fraction = {1, 0};
  for (double a = factor, b = 1; b != 0 && fraction.first / fraction.second != factor;) {
    const double rest = std::fmod(a, b);
    const double times = std::round((a - rest) / b);
    const std::pair next = {times * fraction.first + before.first, times * fraction.second + before.second};
    if (fraction.first * fraction.second > 0 && next.first * static_cast<double>(from) > 0x1p56) break;
    before = std::exchange(fraction, next);
    a = std::exchange(b, rest);
  }
  return {static_cast<std::int64_t>(std::min(fraction.second, 0x1p62)), static_cast<std::int64_t>(fraction.first)};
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
    PixelStep step =
        by_factor && follows_factor(resizing, from, to) ? step_of_factor(factor, from) : PixelStep{from, to};
    if (resizing.align_corners) step = to > 1 ? PixelStep{from - 1, to - 1} : PixelStep{0, 1};
    axes.push_back({axis, from, to, step});
  }
  return axes;
}

}  // namespace

AnyTensor interpolate(const AnyTensor& x, const Resizing& resizing) {
  const DefaultFloatingPointMode mode;
  check_resizing(x, resizing);
  PoolVector<AxisResizing> axes = checked_axis_resizings(x.shape(), resizing);
  Shape shape = x.shape();
  for (const AxisResizing& along : axes) shape[along.axis] = along.to;
  if (checked_count("interpolate", shape) == 0) return plain(x).clone().reshape(shape);

  for (AxisResizing& along : axes) along.taps = taps_along(along, resizing, x);
  if (std::ranges::none_of(axes, [](const AxisResizing& along) { return along.taps.indices.has_value(); }))
    return plain(x).clone();

  const bool widens = x.kind() == Float && (!picks_one_pixel(resizing.mode) || x.requires_grad());
  const AnyTensor input = widens ? in_dtype(x, arithmetic_dtype(x.dtype())) : x;
  AnyTensor result = interpolate_by_kernel(input, axes, resizing.mode);
  if (!result.has_value()) result = interpolate_reference(input, axes, resizing.mode);
  return in_dtype(result, plain_dtype(x.dtype()));
}

}  // namespace kiln::detail
