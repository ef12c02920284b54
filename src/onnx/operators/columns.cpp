// The operators that work on im2col columns: Col2Im, which adds them to an image, and DeformConv, which samples them.
#include <algorithm>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/indexing.h"
#include "kiln/products.h"
#include "onnx/operators/families.h"
#include "onnx/operators/precision.h"
#include "onnx/operators/windows.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

/// The product of `sizes`, or -1 if that overflows.
std::int64_t product_of_window_sizes(const Shape& sizes) {
  std::int64_t product = 1;
  for (const std::int64_t size : sizes) {
    if (__builtin_mul_overflow(product, size, &product)) return -1;
  }
  return product;
}

/// The coordinate along `axis` of each tap of each window, as [taps, windows]. It counts from the start of the padding.
AnyTensor tap_coordinates(const Call& c, const Windows& windows, int axis) {
  const auto along = [&](const Shape& sizes) -> AnyTensor {
    Shape shape = sizes;
    std::ranges::fill(shape, 1);
    shape[axis] = sizes[axis];
    return arange(0, sizes[axis], 1, c.options(DType::i64)).reshape(shape).expand(sizes).flatten();
  };
  return along(windows.kernel).unsqueeze(1) * windows.dilation[axis] + along(windows.outputs) * windows.stride[axis];
}

Outputs run_col2im(const Call& c) {
  const AnyTensor columns = c[0];
  const Shape sizes = c.integers(1);
  const Windows windows = Windows::over(c.attributes, c.integers(2), sizes);
  const std::int64_t taps = product_of_window_sizes(windows.kernel);
  if (columns.rank() != 3 || taps < 0 || columns.dim(1) % taps != 0 ||
      columns.dim(2) != product_of_window_sizes(windows.outputs)) {
    fail<ShapeError>("the columns {} must be [batch, channels * taps, blocks], for {} blocks of {}", columns.shape(),
                     windows.outputs, windows.kernel);
  }
  Shape shape = {columns.dim(0), columns.dim(1) / taps};
  for (const std::int64_t size : sizes) shape.push_back(size);
  const AnyTensor zero = AnyTensor(zeros({1}, c.options(DType::f32))).to(result_dtype_for(columns));
  if (zero.expand(shape).size() == 0) return zero.expand(shape);

  // What falls in the padding is added to one more entry at the end of each plane, which is then dropped.
  const std::int64_t plane = product_of_window_sizes(sizes);
  AnyTensor positions = zeros<Int>({1, 1}, c.options(DType::i64));
  AnyTensor inside = positions == 0;
  for (int axis = 0; axis < windows.axes(); ++axis) {
    const AnyTensor along = tap_coordinates(c, windows, axis) - windows.before[axis];
    inside = inside & (along >= 0) & (along < sizes[axis]);
    positions = where(inside, positions * sizes[axis] + along, 0);
  }
  AnyTensor planes = zero.expand({shape[0], shape[1], plane + 1}).clone();
  planes = index_add(std::move(planes), 2, where(inside, positions, plane).flatten(),
                     columns.reshape({shape[0], shape[1], -1}));
  return planes.narrow(2, 0, plane).reshape(shape);
}

/// Interpolates `planes`, [images, channels, pixels], at `points`, which have a tensor of [images, 1, samples] for each
/// axis of `sizes`. There are zeros all around a plane.
AnyTensor deformed_samples(const AnyTensor& planes, const Shape& sizes, const std::vector<AnyTensor>& points) {
  AnyTensor samples;
  for (int corner = 0; corner < 1 << sizes.rank(); ++corner) {
    AnyTensor position;
    AnyTensor share;
    AnyTensor outside;
    for (int axis = 0; axis < sizes.rank(); ++axis) {
      const AnyTensor& point = points[static_cast<std::size_t>(axis)];
      const int step = corner >> axis & 1;
      const AnyTensor low = floor(point).detach();
      const AnyTensor at = low + step;
      const AnyTensor misses = (at < 0) | (at >= sizes[axis]);
      const AnyTensor index = where((at >= 0) & (at < sizes[axis]), at, 0).to(DType::i64);
      const AnyTensor weight = where(misses, 0, step == 1 ? point - low : 1 - (point - low));
      position = axis == 0 ? index : position * sizes[axis] + index;
      share = axis == 0 ? weight : share * weight;
      outside = axis == 0 ? misses : outside | misses;
    }
    const AnyTensor term = where(outside, 0, take_along_axis(planes, 2, position)) * share;
    samples = corner == 0 ? term : samples + term;
  }
  return samples;
}

Outputs run_deform_conv(const Call& c) {
  const AnyTensor x = c[0];
  const AnyTensor weight = c[1];
  const Shape sizes = spatial_sizes(x);
  const Windows windows = Windows::over(c.attributes, spatial_sizes(weight), sizes);
  const std::int64_t groups = c.attributes.integer("group", 1);
  const std::int64_t offset_groups = c.attributes.integer("offset_group", 1);
  const std::int64_t channels = x.dim(1);
  if (weight.size() == 0 || groups < 1 || offset_groups < 1 || channels % groups != 0 ||
      channels % offset_groups != 0 || weight.dim(0) % groups != 0 || weight.dim(1) != channels / groups) {
    fail<ShapeError>("the input {} and the weight {} do not suit group = {} and offset_group = {}", x.shape(),
                     weight.shape(), groups, offset_groups);
  }
  const std::int64_t taps = product_of_window_sizes(windows.kernel);
  const auto with_channels = [&](std::int64_t count) {
    Shape shape = {x.dim(0), count};
    for (const std::int64_t size : windows.outputs) shape.push_back(size);
    return shape;
  };
  const auto for_each_tap = [&](std::size_t index, std::int64_t count) {
    const Shape shape = with_channels(product_of_window_sizes({offset_groups, taps, count}));
    if (c[index].shape() != shape) fail<ShapeError>("input {} is {}, and must be {}", index, c[index].shape(), shape);
    return c[index].reshape({x.dim(0) * offset_groups, taps, count, product_of_window_sizes(windows.outputs)});
  };

  // Half precision cannot hold the fraction of a large coordinate.
  const AnyTensor offsets = at_least_f32(for_each_tap(2, windows.axes()));
  if (offsets.size() == 0) return zeros(with_channels(weight.dim(0)), c.options(result_dtype_for(x)));
  std::vector<AnyTensor> points;
  for (int axis = 0; axis < windows.axes(); ++axis) {
    const AnyTensor regular = (tap_coordinates(c, windows, axis) - windows.before[axis]).to(offsets.dtype());
    points.push_back((offsets.narrow(2, axis, 1).squeeze(2) + regular).flatten(1).unsqueeze(1));
  }
  AnyTensor columns = deformed_samples(x.reshape({offsets.dim(0), channels / offset_groups, -1}), sizes, points);
  if (c.has(4)) columns = columns * for_each_tap(4, 1).flatten(1).unsqueeze(1);
  AnyTensor y = matmul(weight.reshape({groups, weight.dim(0) / groups, -1}),
                       columns.reshape({x.dim(0), groups, -1, offsets.dim(3)}));
  if (c.has(3)) y = y + c[3].reshape({groups, weight.dim(0) / groups, 1});
  if (x.dtype() == weight.dtype() && x.dtype() != DType::qfloat) y = y.to(x.dtype());
  return y.reshape(with_channels(weight.dim(0)));
}

constexpr Operator column_table[] = {
    {"Col2Im", 18, run_col2im, "dilations pads strides", {1, 2}},
    {.type = "DeformConv",
     .since = 19,
     .run = run_deform_conv,
     .attributes = "dilations group kernel_shape offset_group pads strides",
     .refusal = refuse_many_axes},
};

}  // namespace

Family column_operators() { return column_table; }

}  // namespace kiln::onnx
