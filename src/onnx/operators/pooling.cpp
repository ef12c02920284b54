// Pooling, its inverse, and local response normalization. Windows that Kiln's pooling can place go straight to it, and
// for the others the input is padded first.
#include "kiln/pooling.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/dtype_info.h"
#include "kiln/indexing.h"
#include "kiln/reduction.h"
#include "onnx/operators/families.h"
#include "onnx/operators/precision.h"
#include "onnx/operators/windows.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

using Maxima = decltype(max_pool1d_with_indices(AnyTensor(), 1));

Windows pooling_windows(const Call& c) {
  return Windows::over(c.attributes, c.attributes.integers("kernel_shape"), spatial_sizes(c[0]));
}

/// The `ceil_mode` with which Kiln's pooling, which pads both ends alike, has these same windows, if there is one.
std::optional<bool> matching_ceil_mode(const Windows& windows, const AnyTensor& x) {
  for (const bool ceil_mode : {false, true}) {
    bool matches = true;
    for (int axis = 0; axis < windows.axes(); ++axis) {
      const std::int64_t size = x.dim(2 + axis);
      matches = matches && windows.before[axis] <= windows.kernel[axis] / 2 && windows.dilation[axis] <= size &&
                windows.count(axis, size, windows.before[axis], ceil_mode) == windows.outputs[axis];
    }
    if (matches) return ceil_mode;
  }
  return std::nullopt;
}

template <int N>
Maxima window_maxima(const AnyTensor& x, const Windows& windows, bool ceil_mode, bool has_indices) {
  const Spatial<N> kernel = as_spatial<N>(windows.kernel);
  const MaxPoolOptions<N> options = {.stride = as_spatial<N>(windows.stride),
                                     .padding = as_spatial<N>(windows.before),
                                     .dilation = as_spatial<N>(windows.dilation),
                                     .ceil_mode = ceil_mode};
  if constexpr (N == 1) {
    return has_indices ? max_pool1d_with_indices(x, kernel, options) : Maxima{max_pool1d(x, kernel, options), {}};
  } else if constexpr (N == 2) {
    return has_indices ? max_pool2d_with_indices(x, kernel, options) : Maxima{max_pool2d(x, kernel, options), {}};
  } else {
    return has_indices ? max_pool3d_with_indices(x, kernel, options) : Maxima{max_pool3d(x, kernel, options), {}};
  }
}

/// Converts indices in a plane of `pooled`, which is `x` after `added` entries of padding, to indices in all of `x`.
AnyTensor indices_in_input(const Call& c, AnyTensor indices, const AnyTensor& pooled, const Shape& added,
                           const Shape& dilation) {
  const Shape shape = c[0].shape();
  const bool is_column_major = c.attributes.flag("storage_order");
  Shape per_plane = indices.shape();
  std::fill(per_plane.begin() + 2, per_plane.end(), 1);
  const std::int64_t planes = shape[0] * shape[1];
  if (planes == 0) return indices;
  AnyTensor result = arange(0, planes, 1, c.options(DType::i64)).reshape(per_plane);
  std::vector<AnyTensor> coordinates(added.size());
  for (int axis = added.rank() - 1; axis >= 0; --axis) {
    const AnyTensor along = indices % pooled.dim(2 + axis) - added[axis];
    indices = indices / pooled.dim(2 + axis);
    // The padding is chosen only where it ties with the whole window, whose first element then stands for it.
    coordinates[static_cast<std::size_t>(axis)] = minimum(maximum(along, along % dilation[axis]), shape[2 + axis] - 1);
  }
  for (int step = 0; step < added.rank(); ++step) {
    const int axis = is_column_major ? added.rank() - 1 - step : step;
    result = result * shape[2 + axis] + coordinates[static_cast<std::size_t>(axis)];
  }
  return result;
}

Outputs run_max_pool(const Call& c) {
  AnyTensor x = c[0];
  Windows windows = pooling_windows(c);
  const std::optional<bool> ceil_mode = matching_ceil_mode(windows, x);
  Shape added = windows.before;
  if (!ceil_mode) {
    x = x.kind() == Float ? windows.padded(x, {.value = -std::numeric_limits<double>::infinity()})
                          : windows.padded(x, {.value = iinfo(x.dtype()).min});
  }
  std::ranges::fill(ceil_mode ? added : windows.before, 0);
  constexpr std::array by_axes = {window_maxima<1>, window_maxima<2>, window_maxima<3>};
  const auto [values, indices] = by_axes[windows.kernel.size() - 1](x, windows, ceil_mode.value_or(false), c.wants(1));
  if (!c.wants(1)) return values;
  return {values, indices_in_input(c, indices, x, added, windows.dilation)};
}

template <int N>
AnyTensor window_means(const AnyTensor& x, const Windows& windows, bool ceil_mode, bool counts_padding,
                       std::optional<std::int64_t> divisor) {
  const AvgPoolOptions<N> options = {.stride = as_spatial<N>(windows.stride),
                                     .padding = as_spatial<N>(windows.before),
                                     .ceil_mode = ceil_mode,
                                     .count_include_pad = counts_padding,
                                     .divisor = divisor};
  if constexpr (N == 1) return avg_pool1d(x, as_spatial<N>(windows.kernel), options);
  if constexpr (N == 2) return avg_pool2d(x, as_spatial<N>(windows.kernel), options);
  if constexpr (N == 3) return avg_pool3d(x, as_spatial<N>(windows.kernel), options);
}

constexpr std::array window_means_by_axes = {window_means<1>, window_means<2>, window_means<3>};

bool is_dilated(const Windows& windows) { return std::ranges::max(windows.dilation) > 1; }

/// The sum of each window of `x`, which has its padding already.
AnyTensor sums_of_padded(AnyTensor x, const Windows& windows) {
  for (int axis = 0; axis < windows.axes(); ++axis) {
    const AnyTensor spans = x.unfold(2 + axis, windows.span(axis), windows.stride[axis]);
    x = sum(spans.unfold(-1, 1, windows.dilation[axis]).squeeze(-1), -1);
  }
  return x;
}

AnyTensor pooled_sums(const AnyTensor& x, const Windows& windows) {
  const std::optional<bool> ceil_mode = matching_ceil_mode(windows, x);
  if (!ceil_mode || is_dilated(windows)) return sums_of_padded(windows.padded(x), windows);
  return window_means_by_axes[windows.kernel.size() - 1](x, windows, *ceil_mode, true, 1);
}

Outputs run_average_pool(const Call& c) {
  const AnyTensor x = c[0];
  const Windows windows = pooling_windows(c);
  const bool counts_padding = c.attributes.flag("count_include_pad");
  const std::optional<bool> ceil_mode = matching_ceil_mode(windows, x);
  if (ceil_mode && !is_dilated(windows) && (!counts_padding || windows.before == windows.after)) {
    const bool all_count = counts_padding || std::ranges::max(windows.before) == 0;
    return window_means_by_axes[windows.kernel.size() - 1](x, windows, *ceil_mode, all_count, {});
  }
  const AnyTensor sums = pooled_sums(at_least_f32(x), windows);
  // The specification does not say whether the taps that `ceil_mode` puts beyond the padding count as padding. They do
  // in ONNX's own test of dilated windows. They do not in PyTorch, which has no dilated windows, or in ONNX Runtime.
  if (counts_padding && is_dilated(windows)) {
    double taps = 1;
    for (const std::int64_t size : windows.kernel) taps *= static_cast<double>(size);
    return with_dtype(sums / taps, result_dtype_for(x));
  }
  Windows counted = windows;
  Shape plane = {1, 1};
  for (int axis = 0; axis < windows.axes(); ++axis)
    plane.push_back(x.dim(2 + axis) + (counts_padding ? windows.before[axis] + windows.after[axis] : 0));
  if (counts_padding) std::ranges::fill(counted.before, 0);
  const AnyTensor counts = sums_of_padded(counted.padded(ones(plane, c.options(sums.dtype()))), counted);
  return with_dtype(sums / maximum(counts, 1), result_dtype_for(x));
}

/// The norm of order `p`, where `sums` adds up the powers.
AnyTensor pooled_norm(const Call& c, const auto& sums) {
  const std::int64_t p = c.attributes.integer("p", 2);
  if (p < 1) fail<ValueError>("p is {}; it must be at least 1", p);
  const AnyTensor x = at_least_f32(c[0]);
  const AnyTensor total = sums(p == 2 ? square(x) : pow(abs(x), static_cast<double>(p)));
  // The root has no finite gradient at zero, where the norm takes a gradient of zero.
  const AnyTensor base = where(total == 0, 1, total);
  return with_dtype(where(total == 0, 0, p == 2 ? sqrt(base) : pow(base, 1 / static_cast<double>(p))),
                    result_dtype_for(c[0]));
}

Outputs run_lp_pool(const Call& c) {
  return pooled_norm(c, [&](const AnyTensor& powers) { return pooled_sums(powers, pooling_windows(c)); });
}

Axes spatial_axes_of(const AnyTensor& x) {
  Axes axes;
  for (int axis = 0; axis < spatial_sizes(x).rank(); ++axis) axes.push_back(2 + axis);
  return axes;
}

Outputs run_global_average_pool(const Call& c) { return mean(c[0], spatial_axes_of(c[0]), keepdim); }

Outputs run_global_max_pool(const Call& c) { return max(c[0], spatial_axes_of(c[0]), keepdim); }

Outputs run_global_lp_pool(const Call& c) {
  return pooled_norm(c, [](const AnyTensor& powers) { return sum(powers, spatial_axes_of(powers), keepdim); });
}

Outputs run_max_unpool(const Call& c) {
  const AnyTensor x = c[0];
  if (c[1].shape() != x.shape()) fail<ShapeError>("the indices {} must be {}", c[1].shape(), x.shape());
  Windows windows(c.attributes, c.attributes.integers("kernel_shape"));
  windows.outputs = spatial_sizes(x);
  if (windows.outputs.rank() != windows.axes())
    fail<ShapeError>("the kernel {} does not suit the input {}", windows.kernel, x.shape());
  Shape shape = x.shape();
  for (int axis = 0; axis < windows.axes(); ++axis) {
    if (windows.outputs[axis] > (std::int64_t{1} << 60) / windows.stride[axis])
      fail<ShapeError>("the input {} is too large for the strides {}", x.shape(), windows.stride);
    shape[2 + axis] = windows.reach(axis) - windows.before[axis] - windows.after[axis];
  }
  if (c.has(2)) shape = c.integers(2);
  const AnyTensor empty = zeros(shape, c.options(result_dtype_for(x)));
  return scatter(empty.flatten(), 0, c[1].flatten(), x.flatten()).reshape(shape);
}

Outputs run_lrn(const Call& c) {
  const AnyTensor x = at_least_f32(c[0]);
  const std::int64_t size = c.attributes.integer("size");
  if (size < 1) fail<ValueError>("size is {}; it must be at least 1", size);
  const std::int64_t before = std::min((size - 1) / 2, x.dim(1));
  const std::int64_t after = std::min(size / 2, x.dim(1));
  if (x.size() == 0) return c[0];
  const AnyTensor squares = pad(square(x), {{.axis = 1, .before = before, .after = after}});
  const AnyTensor sums = sum(squares.unfold(1, before + after + 1, 1), -1);
  const double scale = c.attributes.number("alpha", 1e-4F) / static_cast<double>(size);
  return with_dtype(x / pow(sums * scale + c.attributes.number("bias", 1), c.attributes.number("beta", 0.75F)),
                    result_dtype_for(c[0]));
}

constexpr Operator windowed_row(std::string_view type, std::int64_t since, Outputs (*run)(const Call&),
                                std::string_view attributes) {
  return {.type = type, .since = since, .run = run, .attributes = attributes, .refusal = refuse_many_axes};
}

constexpr Operator pooling_table[] = {
    windowed_row("MaxPool", 1, run_max_pool, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"),
    windowed_row("AveragePool", 1, run_average_pool,
                 "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"),
    windowed_row("LpPool", 2, run_lp_pool, "auto_pad ceil_mode dilations kernel_shape p pads strides"),
    {"MaxUnpool", 9, run_max_unpool, "kernel_shape pads strides", {2}},
    {"GlobalAveragePool", 1, run_global_average_pool},
    {"GlobalMaxPool", 1, run_global_max_pool},
    {"GlobalLpPool", 2, run_global_lp_pool, "p"},
    {"LRN", 1, run_lrn, "alpha beta bias size"},
};

}  // namespace

Family pooling_operators() { return pooling_table; }

}  // namespace kiln::onnx
