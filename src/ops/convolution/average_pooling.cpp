// Average pooling, as a depthwise convolution or a reduction. Adaptive pooling with uneven windows gathers them.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "core/fail.h"
#include "core/function_ref.h"
#include "fusion/fusion.h"
#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "ops/convolution/general_convolution.h"
#include "ops/convolution/geometry.h"
#include "ops/convolution/pooling.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

/// The sum of each window of `x`, which is f32 or f64, with each element times `weight`.
AnyTensor convolved(const AnyTensor& x, const ConvolutionGeometry& geometry, int axes, double weight) {
  const std::int64_t channels = std::max<std::int64_t>(x.dim(-axes - 1), 1);
  const Shape kernel = {channels, geometry.taps()};
  const GeneralConvolution general = {.convolution = {.batch = x.size() / geometry.inputs() / channels,
                                                      .groups = channels,
                                                      .geometry = geometry,
                                                      .dtype = x.dtype()},
                                      .shapes = {x.shape(), kernel, pooled_shape(x.shape(), geometry, axes)},
                                      .axes = axes};
  return general.compute(Convolution::output, {x, fusion::converted(weight, kernel, x.dtype(), x.device()), {}});
}

/// The sum of each window of `x`, which is f32 or f64.
AnyTensor window_sums(const AnyTensor& x, ConvolutionGeometry geometry, int axes) {
  // Taps that are padding in every window add nothing.
  for (ConvolutionAxis& axis : geometry.axes) {
    const std::int64_t idle = std::max<std::int64_t>(-axis.source(axis.outputs - 1, 0), 0);
    axis.padding -= idle;
    axis.taps = std::min(axis.taps - idle, axis.inputs + axis.padding);
  }
  const bool are_tiles = std::all_of(geometry.axes.begin(), geometry.axes.end(), [](const ConvolutionAxis& axis) {
    return axis.padding == 0 && axis.inputs >= axis.outputs * axis.taps &&
           (axis.stride == axis.taps || axis.outputs == 1);
  });
  // A convolution's vectors run across its outputs. Wide tiles give few outputs, so they go faster as a reduction.
  if (are_tiles && (geometry.outputs() == 1 || geometry.axes.back().taps >= 8)) {
    AnyTensor planes = x.reshape(
        {x.size() / geometry.inputs(), geometry.axes[0].inputs, geometry.axes[1].inputs, geometry.axes[2].inputs});
    Shape tiles = {planes.dim(0)};
    for (int i = 0; i < max_spatial_axes; ++i) {
      const ConvolutionAxis& axis = geometry.axes[i];
      if (axis.inputs > axis.outputs * axis.taps) planes = planes.narrow(1 + i, 0, axis.outputs * axis.taps);
      tiles.push_back(axis.outputs);
      tiles.push_back(axis.taps);
    }
    return reduce_keeping(ReduceOp::sum, planes.reshape(tiles), {2, 4, 6})
        .reshape(pooled_shape(x.shape(), geometry, axes));
  }
  return convolved(x, geometry, axes, 1);
}

/// The number of each window's elements that are inside the input, or inside its padding.
AnyTensor window_sizes(const ConvolutionGeometry& geometry, int axes, bool with_padding, Device device) {
  AnyTensor sizes = fusion::converted(1, {}, DType::i64, device);
  for (const ConvolutionAxis& axis : std::span(geometry.axes).last(axes)) {
    const std::int64_t margin = with_padding ? axis.padding : 0;
    const AnyTensor start = arange(0, axis.outputs, 1, Int, {.device = device}) * axis.stride - axis.padding;
    sizes = sizes.unsqueeze(-1) * (minimum(start + axis.taps, axis.inputs + margin) - maximum(start, -margin));
  }
  return sizes;
}

AnyTensor adaptive_means(const AnyTensor& x, int axis, std::int64_t outputs) {
  const WindowBounds bounds = WindowBounds::adaptive(x.dim(axis), outputs, x.device());
  const auto along_axis = [&](AnyTensor table) {
    for (int later = axis + 1; later < 0; ++later) table = table.unsqueeze(-1);
    return table;
  };
  const AnyTensor coordinates = bounds.coordinates();
  const AnyTensor elements = take(x, axis, minimum(coordinates, bounds.last));
  const AnyTensor sums =
      reduce_keeping(ReduceOp::sum, where(along_axis(coordinates <= bounds.last), elements, 0), {axis});
  return (sums / along_axis(bounds.last - bounds.first + 1).to(x.dtype())).squeeze(axis);
}

/// `means(x)`, which divides sums of at most `terms` elements. Where such a sum overflows, it is taken again of
/// elements that are scaled down. Only the CPU can tell without waiting that there is no need.
AnyTensor without_overflow(const AnyTensor& x, std::int64_t terms, FunctionRef<AnyTensor(const AnyTensor&)> means) {
  const AnyTensor wide = widened(x);
  AnyTensor result = means(wide);
  const auto are_all_finite = [&] {
    const NoGrad untracked;
    return std::isfinite(reduce_all(ReduceOp::sum, result.eval()).item<double>());
  };
  if (x.dtype() != DType::f16 && (x.device() != Device::cpu() || !are_all_finite())) {
    const auto scale = static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(terms)));
    result = where(is_finite(result), result, means(wide / scale) * scale);
  }
  return in_dtype(result, plain_dtype(x.dtype()));
}

/// The mean of windows that all count their `geometry.taps()` elements.
AnyTensor whole_window_means(const AnyTensor& x, const ConvolutionGeometry& geometry, int axes) {
  const std::int64_t taps = geometry.taps();
  // A weight of a half or a quarter is exact. It saves the division, and no sum can overflow.
  if ((taps == 2 || taps == 4) && geometry.outputs() > 1) {
    return in_dtype(convolved(widened(x), geometry, axes, 1 / static_cast<double>(taps)), plain_dtype(x.dtype()));
  }
  return without_overflow(x, taps, [&](const AnyTensor& values) { return window_sums(values, geometry, axes) / taps; });
}

}  // namespace

AnyTensor avg_pool(const AnyTensor& x, const PoolSettings& settings) {
  const int axes = settings.kernel.rank();
  const char* name = PoolingNames{"avg_pool1d", "avg_pool2d", "avg_pool3d"}[axes - 1];
  const ConvolutionGeometry geometry = pooling_geometry(name, x, settings);
  if (settings.divisor == 0) fail<ValueError>("{}: the divisor is 0", name);
  if (!settings.divisor && !settings.ceil_mode && settings.count_include_pad) {
    return whole_window_means(x, geometry, axes);
  }
  return without_overflow(x, geometry.taps(), [&](const AnyTensor& values) {
    const AnyTensor sums = window_sums(values, geometry, axes);
    return settings.divisor
               ? sums / *settings.divisor
               : sums / window_sizes(geometry, axes, settings.count_include_pad, x.device()).to(sums.dtype());
  });
}

AnyTensor adaptive_avg_pool(const AnyTensor& x, const Shape& sizes) {
  const int axes = sizes.rank();
  const char* name = PoolingNames{"adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"}[axes - 1];
  const std::optional<ConvolutionGeometry> geometry = regular_geometry(name, x, sizes);
  if (geometry) return whole_window_means(x, *geometry, axes);
  const std::int64_t plane = count_of(std::span(x.shape().end() - axes, x.shape().end()));
  return without_overflow(x, plane, [&](AnyTensor values) {
    for (int back = -axes; back < 0; ++back) values = adaptive_means(values, back, sizes[back]);
    return values;
  });
}

}  // namespace kiln::detail
