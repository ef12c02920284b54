// Reading images at points that tensors give: `grid_sample` and the deformable convolution.
#include <algorithm>

#include "backend/backend.h"
#include "kiln/convolution.h"
#include "kiln/vision.h"
#include "ops/checks.h"
#include "ops/operators.h"
#include "ops/vision/taps.h"

namespace kiln::detail {
namespace {

void check_has_pixels(const char* operation, const AnyTensor& x) {
  if (x.rank() != 4) fail<ShapeError>("{}: the input {} is not [batch, channels, height, width]", operation, x.shape());
  if (x.dim(2) == 0 || x.dim(3) == 0) fail<ShapeError>("{}: the images {} have no pixels", operation, x.shape());
}

/// In f32, a position far along an axis would lose its fraction, and could land on the wrong pixel.
AnyTensor with_room_for_positions(const AnyTensor& x) {
  return backend_for(x.device()).has_f64() ? in_dtype(x, DType::f64) : x;
}

Taps with_weights_in(DType dtype, Taps taps) {
  taps.weights = in_dtype(taps.weights, dtype);
  return taps;
}

/// The taps along an axis of `size` pixels, for a `grid` of coordinates that run from -1 to 1 across it.
Taps grid_taps(const AnyTensor& grid, std::int64_t size, GridSampleOptions options) {
  const AnyTensor coordinates = with_room_for_positions(grid);
  const auto last = static_cast<double>(size - 1);
  // With a single pixel, all coordinates lead to it, infinities too.
  const AnyTensor finite = options.align_corners && size == 1 ? clipped_positions(coordinates, -1, 1) : coordinates;
  AnyTensor positions = options.align_corners ? (finite + 1) * (last / 2) : (finite + 1) * ((last + 1) / 2) - 0.5;
  // The cubic pads each of its taps, and the others pad the point itself.
  if (options.mode != Interpolation::cubic && options.padding != GridPadding::zeros) {
    if (options.padding == GridPadding::reflection)
      positions = mirrored_positions(positions, size, options.align_corners);
    positions = clipped_positions(positions, 0, last);
    options.padding = GridPadding::zeros;
  }
  return with_weights_in(grid.dtype(), taps_at(positions, size, options));
}

void check_deform_options(const DeformConv2dOptions& options) {
  const auto check = [](const char* name, const Spatial<2>& setting, std::int64_t least) {
    if (std::min(setting[0], setting[1]) >= least) return;
    fail<ValueError>("deform_conv2d: {} {} must be at least {}", name, setting.values(), least);
  };
  check("stride", options.stride, 1);
  check("padding", options.padding, 0);
  check("dilation", options.dilation, 1);
  if (options.groups < 1 || options.offset_groups < 1) {
    fail<ValueError>("deform_conv2d: groups {} and offset_groups {} must be at least 1", options.groups,
                     options.offset_groups);
  }
}

/// The size of the output along spatial `axis`.
std::int64_t deformed_size(const AnyTensor& x, const AnyTensor& weight, const DeformConv2dOptions& options, int axis) {
  std::int64_t padded = 0;
  std::int64_t reach = 0;
  if (__builtin_mul_overflow(options.padding[axis], 2, &padded) ||
      __builtin_add_overflow(padded, x.dim(2 + axis), &padded)) {
    fail<ShapeError>("deform_conv2d: input {} with padding {}: the size overflows 64 bits", x.shape(),
                     options.padding.values());
  }
  if (__builtin_mul_overflow(weight.dim(2 + axis) - 1, options.dilation[axis], &reach) || reach >= padded) {
    fail<ShapeError>("deform_conv2d: weight {} with dilation {} does not fit in input {} with padding {}",
                     weight.shape(), options.dilation.values(), x.shape(), options.padding.values());
  }
  return (padded - reach - 1) / options.stride[axis] + 1;
}

void check_deform_shapes(const AnyTensor& x, const AnyTensor& offset, const AnyTensor& weight, const AnyTensor* bias,
                         const DeformConv2dOptions& options) {
  check_has_pixels("deform_conv2d", x);
  if (weight.rank() != 4 || weight.dim(2) == 0 || weight.dim(3) == 0) {
    fail<ShapeError>("deform_conv2d: weight {} is not [out, in / groups, height, width] with at least one tap",
                     weight.shape());
  }
  if (x.dim(1) % options.groups != 0 || x.dim(1) / options.groups != weight.dim(1) ||
      weight.dim(0) % options.groups != 0) {
    fail<ShapeError>(
        "deform_conv2d: input {} and weight {}, which is [out, in / groups, height, width], do not make {} groups",
        x.shape(), weight.shape(), options.groups);
  }
  if (x.dim(1) % options.offset_groups != 0) {
    fail<ShapeError>("deform_conv2d: the channels of input {} do not make {} offset groups", x.shape(),
                     options.offset_groups);
  }
  const auto check = [&](const char* name, const AnyTensor& given, const Shape& wanted) {
    if (given.shape() == wanted) return;
    fail<ShapeError>("deform_conv2d: for input {}, weight {} and {} offset groups, the {} must be {}, not {}",
                     x.shape(), weight.shape(), options.offset_groups, name, wanted, given.shape());
  };
  const std::int64_t offsets = checked_count("deform_conv2d", {options.offset_groups, weight.dim(2), weight.dim(3), 2});
  const std::int64_t height = deformed_size(x, weight, options, 0);
  const std::int64_t width = deformed_size(x, weight, options, 1);
  check("offset", offset, {x.dim(0), offsets, height, width});
  if (options.mask.has_value()) check("mask", options.mask, {x.dim(0), offsets / 2, height, width});
  if (bias != nullptr) check("bias", *bias, {weight.dim(0)});
  checked_count("deform_conv2d", {x.dim(0), weight.dim(0), height, width});
  checked_count("deform_conv2d", {x.dim(0), x.dim(1), weight.dim(2), weight.dim(3), height, width, 4});
}

/// The taps along spatial `axis` for `offsets` [images, kernel height, kernel width, 2, out height, out width].
Taps deformed_taps(const AnyTensor& offsets, std::int64_t size, const DeformConv2dOptions& options, int axis) {
  const AnyTensor moves = with_room_for_positions(offsets.slice(Range{}, Range{}, Range{}, axis));
  const auto along = [&](int own, std::int64_t step) {
    Shape line = {1, 1, 1, 1, 1};
    line[own] = moves.dim(own);
    return arange(0, line[own], 1, Int, {.device = offsets.device()}).reshape(line) * step;
  };
  const AnyTensor regular =
      along(1 + axis, options.dilation[axis]) + along(3 + axis, options.stride[axis]) - options.padding[axis];
  const AnyTensor positions = moves + regular.to(moves.dtype());
  return with_weights_in(offsets.dtype(), taps_at(positions.flatten(1), size, {}));
}

}  // namespace

AnyTensor grid_sample(const AnyTensor& x, const AnyTensor& grid, const GridSampleOptions& options) {
  check_has_pixels("grid_sample", x);
  if (grid.rank() != 4 || grid.dim(0) != x.dim(0) || grid.dim(3) != 2) {
    fail<ShapeError>("grid_sample: for input {} the grid must be [{}, rows, columns, 2], not {}", x.shape(), x.dim(0),
                     grid.shape());
  }
  if (options.mode == Interpolation::nearest_exact)
    fail<ValueError>("grid_sample: the mode must be nearest, bilinear or bicubic");
  const DType dtype = promoted_dtype("grid_sample", x.dtype(), grid.dtype());
  const Shape shape = {x.dim(0), x.dim(1), grid.dim(1), grid.dim(2)};
  checked_count("grid_sample", {shape[0], shape[1], shape[2], shape[3], 16});

  const AnyTensor points = in_dtype(grid, arithmetic_dtype(dtype)).flatten(1, 2);
  const Taps rows = grid_taps(points.slice(Range{}, Range{}, 1), x.dim(2), options);
  const Taps columns = grid_taps(points.slice(Range{}, Range{}, 0), x.dim(3), options);
  const AnyTensor pixels = in_dtype(x, points.dtype()).flatten(2).unsqueeze(3);
  return in_dtype(resample(pixels, paired_taps(rows, columns, x.dim(3))).reshape(shape), dtype);
}

AnyTensor deform_conv2d(const AnyTensor& x, const AnyTensor& offset, const AnyTensor& weight, const AnyTensor* bias,
                        const DeformConv2dOptions& options) {
  check_deform_options(options);
  if (bias != nullptr && !bias->has_value()) bias = nullptr;
  check_deform_shapes(x, offset, weight, bias, options);
  const AnyTensor& mask = untyped(options.mask);
  DType dtype = x.dtype();
  for (const AnyTensor* other : {&offset, &weight, bias, mask.has_value() ? &mask : nullptr}) {
    if (other != nullptr) dtype = promoted_dtype("deform_conv2d", dtype, other->dtype());
  }
  const auto wide = [&](const AnyTensor& operand) { return in_dtype(operand, arithmetic_dtype(dtype)); };

  // Each offset group is sampled as an image of its own.
  const std::int64_t images = x.dim(0) * options.offset_groups;
  const AnyTensor offsets =
      wide(offset).reshape({images, weight.dim(2), weight.dim(3), 2, offset.dim(2), offset.dim(3)});
  Taps rows = deformed_taps(offsets, x.dim(2), options, 0);
  if (mask.has_value()) rows.weights = rows.weights * wide(mask).reshape({images, 1, rows.weights.dim(2)});
  const Taps taps = paired_taps(rows, deformed_taps(offsets, x.dim(3), options, 1), x.dim(3));
  const AnyTensor samples =
      resample(wide(x).reshape({images, x.dim(1) / options.offset_groups, x.dim(2) * x.dim(3), 1}), taps);

  const std::int64_t depth = weight.dim(1) * weight.dim(2) * weight.dim(3);
  const AnyTensor biases = bias != nullptr ? wide(*bias) : AnyTensor();
  const AnyTensor sums = convolution(samples.reshape({x.dim(0), options.groups * depth, offset.dim(2), offset.dim(3)}),
                                     wide(weight).reshape({weight.dim(0), depth, 1, 1}), &biases,
                                     ConvOptions<2>{.groups = options.groups});
  return in_dtype(sums, dtype);
}

}  // namespace kiln::detail
