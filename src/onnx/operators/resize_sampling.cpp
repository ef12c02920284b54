// `interpolate` does the work wherever it samples as the node says. Otherwise each axis in turn is a weighted sum of a
// few entries, which are called its taps. Positions and taps are found on the CPU, in f64.
#include "onnx/operators/resize_sampling.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/dtype_info.h"
#include "kiln/indexing.h"
#include "kiln/reduction.h"
#include "kiln/vision.h"
#include "onnx/operators/precision.h"

namespace kiln::onnx {
namespace {

using ResizeFilter = ResizeMethod::Filter;
using ResizeCoordinates = ResizeMethod::Coordinates;

AnyTensor pixel_numbers_on_host(std::int64_t count, DType dtype) {
  return AnyTensor(arange(count, {.dtype = DType::i64, .device = Device::cpu()})).to(dtype);
}

/// Where each new pixel lies among the old ones.
AnyTensor source_positions(const AxisResize& along, const ResizeMethod& method) {
  const AnyTensor pixels = pixel_numbers_on_host(along.to, DType::f64);
  const auto from = static_cast<double>(along.from);
  const auto to = static_cast<double>(along.to);
  const auto unscaled = [&](const AnyTensor& position) {
    const AnyTensor exact = position * along.old_pixels / along.new_pixels;
    // A factor such as 0.6 has been rounded to a float. The quotient is rounded likewise, so that 3 / 0.6 is pixel 5.
    const bool rounds = along.is_by_factor && method.filter == ResizeFilter::nearest && along.from < (1 << 20);
    return rounds ? exact.to(DType::f32).to(DType::f64) : exact;
  };
  switch (method.coordinates) {
    case ResizeCoordinates::half_pixel_symmetric:
      return (from - to * along.old_pixels / along.new_pixels) / 2 + (unscaled(pixels + 0.5) - 0.5);
    case ResizeCoordinates::align_corners:
      return pixels * (from - 1) / std::max(to - 1, 1.0);
    case ResizeCoordinates::asymmetric:
      return unscaled(pixels);
    case ResizeCoordinates::tf_half_pixel_for_nn:
      return unscaled(pixels + 0.5);
    case ResizeCoordinates::tf_crop_and_resize:
      if (along.to == 1) return pixels + 0.5 * (along.start + along.end) * (from - 1);
      return (along.start * (to - 1 - pixels) + along.end * pixels) * (from - 1) / (to - 1);
    case ResizeCoordinates::pytorch_half_pixel:
    case ResizeCoordinates::half_pixel:
      break;
  }
  const bool is_first = along.to == 1 && method.coordinates == ResizeCoordinates::pytorch_half_pixel;
  return is_first ? pixels : unscaled(pixels + 0.5) - 0.5;
}

AnyTensor nearest_source_pixels(const AxisResize& along, const ResizeMethod& method) {
  using enum ResizeMethod::Rounding;
  const AnyTensor positions = source_positions(along, method);
  const auto rounding = method.rounding != by_scale ? method.rounding : along.scale() < 1 ? up : down;
  // The rounding of a factor does not decide a tie, such as 4.5 / 0.6.
  const double half = along.is_by_factor ? 0.5 + 1e-6 : 0.5;
  const double shift = rounding == half_down || rounding == half_up ? half : 0;
  const AnyTensor whole = rounding == half_down || rounding == up ? ceil(positions - shift) : floor(positions + shift);
  return clamp(whole.to(DType::i64), 0, along.from - 1);
}

/// The options of `interpolate` apart from the sizes.
struct InterpolateMode {
  Interpolation mode;
  bool align_corners = false;
  bool antialias = false;
  bool is_by_factor = false;
};

/// Whether each old pixel is repeated a whole number of times, which the settings alone tell for the usual ones.
bool repeats_pixels(const AxisResize& along, const ResizeMethod& method) {
  using enum ResizeMethod::Coordinates;
  using enum ResizeMethod::Rounding;
  const std::int64_t times = along.to / along.from;
  if (times * along.from != along.to || static_cast<double>(times) != along.scale()) return false;
  if (method.coordinates == asymmetric) return method.rounding == down || method.rounding == by_scale;
  return (method.coordinates == half_pixel || method.coordinates == pytorch_half_pixel) &&
         (method.rounding == half_down || method.rounding == half_up);
}

/// Many settings choose the same pixels, so the pixels themselves are compared.
std::optional<InterpolateMode> nearest_interpolate_mode(std::span<const AxisResize> axes, const ResizeMethod& method) {
  bool is_by_corner = true;
  bool is_by_centre = true;
  for (const AxisResize& along : axes) {
    if (along.is_unchanged() || repeats_pixels(along, method)) continue;
    const AnyTensor chosen = nearest_source_pixels(along, method).eval();
    const AnyTensor pixels = pixel_numbers_on_host(along.to, DType::i64);
    is_by_corner = is_by_corner && all(chosen == pixels * along.from / along.to);
    is_by_centre = is_by_centre && all(chosen == (2 * pixels + 1) * along.from / (2 * along.to));
  }
  if (!is_by_corner && !is_by_centre) return {};
  return InterpolateMode{is_by_corner ? Interpolation::nearest : Interpolation::nearest_exact};
}

std::optional<InterpolateMode> filtering_interpolate_mode(std::span<const AxisResize> axes,
                                                          const ResizeMethod& method) {
  using enum ResizeMethod::Coordinates;
  const bool is_linear = method.filter == ResizeFilter::linear;
  const bool shrinks = std::ranges::any_of(axes, [](const AxisResize& along) { return along.scale() < 1; });
  // With `antialias`, Kiln leaves out what is outside, and its cubic has another coefficient. It widens the filter
  // only where an axis shrinks.
  const bool widens = method.antialiases && shrinks;
  InterpolateMode result = {is_linear ? Interpolation::linear : Interpolation::cubic,
                            method.coordinates == align_corners, widens || (!is_linear && method.excludes_outside)};
  if (result.antialias && (!method.excludes_outside || widens != shrinks || result.align_corners)) return {};
  if (!is_linear && method.cubic_coefficient != (result.antialias ? -0.5 : -0.75)) return {};
  if (result.align_corners) return result;

  bool factors_serve = true;
  for (const AxisResize& along : axes) {
    if (along.is_unchanged()) continue;
    const auto from = static_cast<double>(along.from);
    const auto to = static_cast<double>(along.to);
    const bool fills_sizes = from * along.new_pixels == to * along.old_pixels;
    if (method.coordinates != half_pixel && (method.coordinates != pytorch_half_pixel || along.to == 1) &&
        (method.coordinates != half_pixel_symmetric || !fills_sizes))
      return {};
    result.is_by_factor = result.is_by_factor || !fills_sizes;
    factors_serve = factors_serve && along.from != along.to && std::floor(from * along.scale()) == to;
  }
  if (result.is_by_factor && !factors_serve) return {};
  return result;
}

/// At most three axes change.
AnyTensor by_interpolate(const AnyTensor& x, std::span<const AxisResize> axes, const InterpolateMode& mode) {
  const bool is_image = x.rank() >= 3 && x.rank() <= 5 && axes[0].is_unchanged() && axes[1].is_unchanged();
  Axes order;
  std::vector<int> spatial;
  for (int axis = 0; const AxisResize& along : axes) {
    if (is_image ? axis >= 2 : !along.is_unchanged()) {
      spatial.push_back(axis++);
    } else {
      order.push_back(axis++);
    }
  }

  Shape shape;
  for (const std::int64_t axis : order) shape.push_back(x.dim(axis));
  Shape image = shape.rank() == 2 ? shape : Shape{1, element_count(shape)};
  Shape sizes;
  std::vector<double> factors;
  for (const int axis : spatial) {
    const AxisResize& along = axes[static_cast<std::size_t>(axis)];
    order.push_back(axis);
    image.push_back(along.from);
    shape.push_back(along.to);
    sizes.push_back(mode.is_by_factor ? 0 : along.to);
    factors.push_back(mode.is_by_factor ? along.scale() : 0);
  }
  Axes inverse = order;
  for (int axis = 0; axis < order.rank(); ++axis) inverse[order[axis]] = axis;

  const AnyTensor input = x.permute(order).reshape(image);
  const auto over = [&]<std::size_t... I>(std::index_sequence<I...>) {
    return interpolate(input, InterpolateOptions<sizeof...(I)>{.size = {sizes[I]...},
                                                               .scale_factor = {factors[I]...},
                                                               .mode = mode.mode,
                                                               .align_corners = mode.align_corners,
                                                               .antialias = mode.antialias});
  };
  const AnyTensor y = spatial.size() == 1   ? over(std::make_index_sequence<1>())
                      : spatial.size() == 2 ? over(std::make_index_sequence<2>())
                                            : over(std::make_index_sequence<3>());
  return y.reshape(shape).permute(inverse);
}

AnyTensor filtered_along(const AnyTensor& x, int axis, const AxisResize& along, const ResizeMethod& method) {
  const double stretch = method.antialiases ? std::max(1 / along.scale(), 1.0) : 1;
  const double reach = (method.filter == ResizeFilter::linear ? 1 : 2) * stretch;
  const auto last = static_cast<double>(along.from - 1);
  AnyTensor positions = source_positions(along, method);
  if (method.coordinates == ResizeCoordinates::tf_crop_and_resize) positions = clamp(positions, 0, last);
  // These are [taps, new pixels].
  const auto count = static_cast<std::int64_t>(std::ceil(2 * reach));
  const AnyTensor taps = floor(positions - reach) + 1 + pixel_numbers_on_host(count, DType::f64).unsqueeze(1);
  const AnyTensor inside = clamp(taps, 0, last);
  const AnyTensor distance = abs(taps - positions) / stretch;
  AnyTensor weights = method.filter == ResizeFilter::linear ? maximum(1 - distance, 0)
                                                            : cubic_filter(distance, method.cubic_coefficient);
  if (method.excludes_outside) weights = where(taps == inside, weights, 0);
  const AnyTensor total = sum(weights, 0);
  weights = (weights / where(total == 0, 1, total)).to(x.dtype()).to(x.device()).unsqueeze(2).eval();

  Shape shape = x.shape();
  const Shape before(std::span(shape.begin(), shape.begin() + axis));
  const AnyTensor rows = x.reshape({element_count(before), along.from, -1});
  const AnyTensor values = take(rows, 1, inside.to(DType::i64).to(x.device()));
  shape[axis] = along.to;
  // As in `interpolate`, a tap with a weight of zero has no effect, even if it is infinite or NaN.
  return sum(where(weights != 0, values, 0) * weights, 1).reshape(shape);
}

AnyTensor resized_axis_by_axis(AnyTensor x, std::span<const AxisResize> axes, const ResizeMethod& method) {
  // The axes that shrink go first, which leaves less work for the others. The last axis costs most to gather along.
  for (const bool shrinking : {true, false}) {
    for (int turn = 0; turn < x.rank(); ++turn) {
      const int axis = shrinking ? turn : x.rank() - 1 - turn;
      const AxisResize& along = axes[static_cast<std::size_t>(axis)];
      if (along.is_unchanged() || (along.to < along.from) != shrinking) continue;
      x = method.filter == ResizeFilter::nearest ? take(x, axis, nearest_source_pixels(along, method).to(x.device()))
                                                 : filtered_along(x, axis, along, method);
    }
  }
  if (method.coordinates != ResizeCoordinates::tf_crop_and_resize) return x;

  const AnyTensor value = scalar(method.extrapolation_value, {.dtype = DType::f32, .device = x.device()});
  for (int axis = 0; axis < x.rank(); ++axis) {
    const AxisResize& along = axes[static_cast<std::size_t>(axis)];
    if (along.is_unchanged()) continue;
    AnyTensor positions = source_positions(along, method);
    while (positions.rank() < x.rank() - axis) positions = positions.unsqueeze(1);
    x = where(((positions < 0) | (positions > along.from - 1)).to(x.device()), value.to(x.dtype()), x);
  }
  return x;
}

AnyTensor rounded_into(const AnyTensor& x, DType dtype, bool truncates) {
  if (kind_of(dtype) != Int) return with_dtype(x, dtype);
  const IntInfo limits = iinfo(dtype);
  // The margin keeps an error of rounding from taking one off a whole number.
  const AnyTensor whole = truncates ? trunc(where(x < 0, x - 1e-4, x + 1e-4)) : round(x);
  return clamp(whole, static_cast<double>(limits.min), static_cast<double>(limits.max)).to(dtype);
}

}  // namespace

AnyTensor cubic_filter(const AnyTensor& distance, double a) {
  // The polynomials are factored, so that the weights at whole distances are exactly 1 and 0.
  const AnyTensor inner = ((a + 2) * distance - 1) * distance - 1;
  return (distance - 1) * where(distance < 1, inner, a * square(minimum(distance, 2) - 2));
}

AnyTensor resized(const AnyTensor& x, std::span<const AxisResize> axes, const ResizeMethod& method) {
  if (std::ranges::all_of(axes, &AxisResize::is_unchanged)) return x;
  const bool is_nearest = method.filter == ResizeFilter::nearest;
  std::optional<InterpolateMode> mode;
  const std::ptrdiff_t changed = x.rank() - std::ranges::count_if(axes, &AxisResize::is_unchanged);
  if (method.coordinates != ResizeCoordinates::tf_crop_and_resize && x.kind() != Complex && changed <= 3)
    mode = is_nearest ? nearest_interpolate_mode(axes, method) : filtering_interpolate_mode(axes, method);
  // The specification does not say how integers are rounded. ONNX Runtime truncates those of the plain linear mode.
  const bool truncates = method.filter == ResizeFilter::linear && !method.antialiases;
  const bool keeps_dtype = is_nearest || x.kind() == Complex || (mode && x.kind() == Float) ||
                           (mode && x.dtype() == DType::u8 && !truncates);
  const bool is_wide_integer = x.kind() == Int && iinfo(x.dtype()).bits > 8;
  const AnyTensor input = keeps_dtype ? x : is_wide_integer ? x.to(DType::f64) : at_least_f32(x);
  const AnyTensor y = mode ? by_interpolate(input, axes, *mode) : resized_axis_by_axis(input, axes, method);
  return keeps_dtype ? y : rounded_into(y, result_dtype_for(x), truncates);
}

}  // namespace kiln::onnx
