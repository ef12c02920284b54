// The public convolutions and transposed convolutions: their checks, and the shapes of their results.
#include "kiln/convolution.h"

#include <algorithm>
#include <span>

#include "core/context.h"
#include "ops/checks.h"
#include "ops/convolution/general_convolution.h"
#include "ops/convolution/geometry.h"
#include "ops/operators.h"

namespace kiln::detail {
namespace {

const char* convolution_name(const ConvSettings& settings) {
  constexpr std::array names = {"conv1d",           "conv2d",           "conv3d",
                                "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"};
  return names[settings.stride.size() - 1 + (settings.transposed ? max_spatial_axes : 0)];
}

Shape kernel_of(const AnyTensor& weight) { return std::span(weight.shape().begin() + 2, weight.shape().end()); }

ConvolutionGeometry convolution_geometry(const char* name, const Shape& input, const Shape& kernel,
                                         const ConvSettings& settings) {
  if (!settings.same) {
    return fitted_geometry(name, input, kernel, settings.stride, settings.padding, settings.dilation, false);
  }
  check_spatial_setting(name, "kernel", kernel, 1);
  check_spatial_setting(name, "dilation", settings.dilation, 1);
  ConvolutionGeometry geometry;
  for (int back = -kernel.rank(); back < 0; ++back) {
    if (settings.stride[back] != 1 || settings.padding[back] != 0) {
      fail<ValueError>("{}: stride {} and padding {}: with `same` they must be 1 and 0", name, settings.stride,
                       settings.padding);
    }
    ConvolutionAxis& axis = geometry.axes[max_spatial_axes + back];
    axis = {input[back], input[back], kernel[back], 1, settings.dilation[back]};
    axis.padding = (axis.span() - 1) / 2;
  }
  return geometry;
}

/// The geometry of the convolution whose output has the shape `x`. A transposed convolution computes its input.
ConvolutionGeometry transposed_geometry(const char* name, const Shape& x, const Shape& kernel,
                                        const ConvSettings& settings) {
  check_spatial_setting(name, "kernel", kernel, 1);
  check_spatial_setting(name, "stride", settings.stride, 1);
  check_spatial_setting(name, "padding", settings.padding, 0);
  check_spatial_setting(name, "dilation", settings.dilation, 1);
  ConvolutionGeometry geometry;
  for (int back = -kernel.rank(); back < 0; ++back) {
    ConvolutionAxis& axis = geometry.axes[max_spatial_axes + back];
    axis = {0, x[back], kernel[back], settings.stride[back], settings.dilation[back], settings.padding[back]};
    const std::int64_t extra = settings.output_padding[back];
    if (extra < 0 || extra >= std::max(axis.stride, axis.dilation)) {
      fail<ValueError>("{}: output_padding {}: each must be at least 0, and below the stride {} or the dilation {}",
                       name, settings.output_padding, settings.stride, settings.dilation);
    }
    checked_count(name, {axis.outputs, axis.stride, 2});
    axis.inputs = axis.source(axis.outputs - 1, axis.taps - 1) + 1 - axis.padding + extra;
    if (axis.inputs < 1 || axis.outputs == 0) {
      fail<ShapeError>("{}: the input {} with a kernel of {} and padding {} leaves no result", name, x, kernel,
                       settings.padding);
    }
  }
  return geometry;
}

/// Checks the channels and groups, and returns the number of the result's channels.
std::int64_t checked_channels(const char* name, const AnyTensor& x, const AnyTensor& weight,
                              const ConvSettings& settings) {
  const int axes = settings.stride.rank();
  check_has_channels(name, x, axes);
  if (weight.rank() != axes + 2)
    fail<ShapeError>("{}: the weight {} must have {} axes", name, weight.shape(), axes + 2);
  const std::int64_t groups = settings.groups;
  if (groups < 1) fail<ValueError>("{}: groups is {}; it must be at least 1", name, groups);
  if (weight.dim(0) % groups != 0) {
    fail<ShapeError>("{}: the first axis of the weight {} does not divide into {} groups", name, weight.shape(),
                     groups);
  }
  const std::int64_t grouped = checked_count(name, {weight.dim(1), groups});
  const std::int64_t expected = settings.transposed ? weight.dim(0) : grouped;
  if (x.dim(-axes - 1) != expected) {
    fail<ShapeError>("{}: the input {} has {} channels, but the weight {} with groups = {} takes {}", name, x.shape(),
                     x.dim(-axes - 1), weight.shape(), groups, expected);
  }
  return settings.transposed ? grouped : weight.dim(0);
}

/// Rounding to bf16 loses nothing if both operands are bf16 already.
Precision precision_for(DType x, DType weight, DType result) {
  if (result == DType::f64) return Precision::full;
  return x == DType::bf16 && weight == DType::bf16 ? Precision::bf16 : current_context.precision;
}

}  // namespace

AnyTensor convolution(const AnyTensor& x, const AnyTensor& weight, const AnyTensor* bias,
                      const ConvSettings& settings) {
  const char* name = convolution_name(settings);
  const int axes = settings.stride.rank();
  const std::int64_t channels = checked_channels(name, x, weight, settings);
  DType dtype = promoted_dtype(name, x.dtype(), weight.dtype());
  if (bias != nullptr && !bias->has_value()) bias = nullptr;
  if (bias != nullptr) {
    if (bias->shape() != Shape{channels}) {
      fail<ShapeError>("{}: weight {} and bias {}: the bias must be [{}]", name, weight.shape(), bias->shape(),
                       channels);
    }
    dtype = promoted_dtype(name, dtype, bias->dtype());
  }

  const ConvolutionGeometry geometry =
      (settings.transposed ? transposed_geometry : convolution_geometry)(name, x.shape(), kernel_of(weight), settings);
  Shape shape = x.shape();
  Shape per_channel = {channels};
  shape[-axes - 1] = channels;
  for (int back = -axes; back < 0; ++back) {
    const ConvolutionAxis& axis = geometry.axes[max_spatial_axes + back];
    shape[back] = settings.transposed ? axis.inputs : axis.outputs;
    per_channel.push_back(1);
  }
  checked_count(name, shape);

  using Part = Convolution::Part;
  const Part given = settings.transposed ? Part::output : Part::input;
  const Part wanted = settings.transposed ? Part::input : Part::output;
  GeneralConvolution general = {.convolution = {.batch = x.rank() == axes + 2 ? x.dim(0) : 1,
                                                .groups = settings.groups,
                                                .input_channels = weight.dim(1),
                                                .output_channels = weight.dim(0) / settings.groups,
                                                .geometry = geometry,
                                                .dtype = arithmetic_dtype(dtype),
                                                .precision = precision_for(x.dtype(), weight.dtype(), dtype)},
                                .shapes = {shape, weight.shape(), shape},
                                .axes = axes};
  general.shapes[given] = x.shape();
  std::array<AnyTensor, 3> parts;
  parts[given] = in_dtype(x, general.convolution.dtype);
  parts[Part::weight] = in_dtype(weight, general.convolution.dtype);
  const AnyTensor sums = general.compute(wanted, parts);
  return in_dtype(bias != nullptr ? sums + bias->reshape(per_channel) : sums, dtype);
}

}  // namespace kiln::detail
