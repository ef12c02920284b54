#include "kiln/nn/convolution.h"

#include "core/fail.h"
#include "nn/layers/weights.h"
#include "ops/convolution/geometry.h"

namespace kiln::detail {
namespace {

/// PyTorch takes the second axis for the inputs, of a transposed convolution too.
std::int64_t convolution_fan_in(const Shape& weight) { return weight[0] == 0 ? 0 : element_count(weight) / weight[0]; }

}  // namespace

AnyTensor convolution_weight(std::int64_t in, std::int64_t out, const Shape& kernel, const ConvSettings& settings) {
  const char* layer = settings.transposed ? "ConvTranspose" : "Conv";
  if (in < 0 || out < 0) fail<ShapeError>("{}: {} and {} channels: neither may be negative", layer, in, out);
  check_spatial_setting(layer, "kernel", kernel, 1);
  check_spatial_setting(layer, "stride", settings.stride, 1);
  check_spatial_setting(layer, "padding", settings.padding, 0);
  check_spatial_setting(layer, "dilation", settings.dilation, 1);
  const std::int64_t groups = settings.groups;
  if (groups < 1 || in % groups != 0 || out % groups != 0)
    fail<ValueError>("{}: {} and {} channels do not both divide into {} groups", layer, in, out, groups);
  Shape shape = settings.transposed ? Shape{in, out / groups} : Shape{out, in / groups};
  for (const std::int64_t size : kernel) shape.push_back(size);
  return uniform_leaf(layer, shape, convolution_fan_in(shape));
}

Tensor<1> bias_for(const AnyTensor& weight, std::int64_t out) {
  return uniform_leaf("Conv", {out}, convolution_fan_in(weight.shape())).as<1>();
}

AnyTensor padded_convolution(const AnyTensor& x, const AnyTensor& weight, const AnyTensor& bias,
                             const ConvSettings& settings, PadMode mode) {
  const AnyTensor* added = bias.has_value() ? &bias : nullptr;
  if (mode == PadMode::constant) return convolution(x, weight, added, settings);

  ConvSettings unpadded = settings;
  unpadded.same = false;
  PoolVector<AxisPadding> amounts;
  for (int axis = -settings.padding.rank(); axis < 0; ++axis) {
    const std::int64_t padding = settings.padding[axis];
    // The convolution itself has the message for this.
    if (settings.same && (padding != 0 || settings.stride[axis] != 1)) return convolution(x, weight, added, settings);
    const std::int64_t total = settings.same ? settings.dilation[axis] * (weight.dim(axis) - 1) : 2 * padding;
    amounts.push_back({axis, total / 2, total - total / 2});
    unpadded.padding[axis] = 0;
  }
  return convolution(pad(x, amounts, {.mode = mode}), weight, added, unpadded);
}

}  // namespace kiln::detail
