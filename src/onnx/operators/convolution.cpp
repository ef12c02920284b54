// Conv, ConvTranspose and CausalConvWithState, and the FusedConv of ONNX Runtime's optimizer.
#include "onnx/operators/convolution.h"

#include <algorithm>
#include <vector>

#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/convolution.h"
#include "kiln/creation.h"
#include "kiln/joining.h"
#include "kiln/trigonometry.h"
#include "onnx/operators/families.h"
#include "onnx/operators/precision.h"
#include "onnx/operators/windows.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

template <int N>
ConvOptions<N> conv_options_of(const Windows& windows, std::int64_t groups, bool same) {
  return {.stride = as_spatial<N>(windows.stride),
          .padding = same ? Spatial<N>(0) : as_spatial<N>(windows.before),
          .dilation = as_spatial<N>(windows.dilation),
          .groups = groups,
          .same = same};
}

template <int N>
ConvTransposeOptions<N> transpose_options_of(const Windows& windows, const Shape& extra, std::int64_t groups) {
  return {.stride = as_spatial<N>(windows.stride),
          .padding = as_spatial<N>(windows.before),
          .output_padding = as_spatial<N>(extra),
          .dilation = as_spatial<N>(windows.dilation),
          .groups = groups};
}

/// Pads both ends of each axis by `windows.before`, and then adds `extra` entries at the end.
AnyTensor transposed_convolution(const Windows& windows, const Shape& extra, std::int64_t groups, const AnyTensor& x,
                                 const AnyTensor& weight, const AnyTensor& bias) {
  if (windows.axes() == 1) return conv_transpose1d(x, weight, bias, transpose_options_of<1>(windows, extra, groups));
  if (windows.axes() == 2) return conv_transpose2d(x, weight, bias, transpose_options_of<2>(windows, extra, groups));
  return conv_transpose3d(x, weight, bias, transpose_options_of<3>(windows, extra, groups));
}

Outputs run_conv(const Call& c) { return convolve(c.attributes, c[0], c[1], c.optional(2)); }

struct FusedActivation {
  std::size_t parameter_count;
  AnyTensor (*apply)(const AnyTensor& x, std::span<const float> parameters);
};

FusedActivation fused_activation(const Attributes& attributes) {
  using Parameters = std::span<const float>;
  const auto activation = attributes.choice<FusedActivation>(
      "activation", "",
      {{"", {0, [](const AnyTensor& x, Parameters) { return x; }}},
       {"Relu", {0, [](const AnyTensor& x, Parameters) { return relu(x); }}},
       {"Tanh", {0, [](const AnyTensor& x, Parameters) { return tanh(x); }}},
       {"Sigmoid", {0, [](const AnyTensor& x, Parameters) { return sigmoid(x); }}},
       {"HardSwish", {0, [](const AnyTensor& x, Parameters) { return hard_swish(x); }}},
       {"LeakyRelu", {1, [](const AnyTensor& x, Parameters p) { return leaky_relu(x, p[0]); }}},
       {"Clip", {2, [](const AnyTensor& x, Parameters p) { return minimum(maximum(x, p[0]), p[1]); }}},
       {"HardSigmoid", {2, [](const AnyTensor& x, Parameters p) { return clamp(x * p[0] + p[1], 0, 1); }}}});
  if (attributes.numbers("activation_params").size() < activation.parameter_count)
    fail<ValueError>("its activation needs {} activation_params", activation.parameter_count);
  return activation;
}

std::string fused_conv_refusal(const Node& node) {
  fused_activation(node.attributes);
  return refuse_many_axes(node);
}

Outputs run_fused_conv(const Call& c) {
  AnyTensor y = convolve(c.attributes, c[0], c[1], c.optional(2));
  if (c.has(3)) y = y + c[3].expand(y.shape());
  return fused_activation(c.attributes).apply(y, c.attributes.numbers("activation_params"));
}

/// Reads the shape of the result, and the padding that it implies, into `windows`. Returns that shape's spatial sizes.
Shape transposed_sizes(const Attributes& attributes, Windows& windows) {
  const Shape output_padding = spatial_attribute(attributes, "output_padding", windows.axes(), 0);
  std::span<const std::int64_t> stated = attributes.integers("output_shape");
  // Some exporters put the batch and the channels first.
  if (std::ssize(stated) == windows.axes() + 2) stated = stated.subspan(2);
  if (!stated.empty() && std::ssize(stated) != windows.axes())
    fail<ValueError>("output_shape has {} entries, and must have {}", stated.size(), windows.axes());
  const bool is_same = windows.auto_pad == AutoPad::same_upper || windows.auto_pad == AutoPad::same_lower;
  Shape sizes;
  for (int axis = 0; axis < windows.axes(); ++axis) {
    if (windows.outputs[axis] > (std::int64_t{1} << 60) / windows.stride[axis])
      fail<ShapeError>("the sizes {} are too large for the strides {}", windows.outputs, windows.stride);
    const std::int64_t whole = windows.reach(axis) + output_padding[axis];
    std::int64_t size = whole - windows.before[axis] - windows.after[axis];
    // As in ONNX's shape inference and ONNX Runtime, SAME adds nothing where the kernel is shorter than the stride.
    if (is_same) size = std::min(whole, windows.outputs[axis] * windows.stride[axis]);
    if (!stated.empty()) size = stated[static_cast<std::size_t>(axis)];
    if (size < 1 || size > std::int64_t{1} << 61) fail<ShapeError>("its result would have a size of {}", size);
    if (is_same || !stated.empty()) windows.split_padding(axis, whole - size);
    sizes.push_back(size);
  }
  return sizes;
}

Outputs run_conv_transpose(const Call& c) {
  const AnyTensor x = c[0];
  const AnyTensor weight = c[1];
  const AnyTensor bias = c.optional(2);
  const std::int64_t groups = c.attributes.integer("group", 1);
  if (x.rank() != weight.rank())
    fail<ShapeError>("the input {} and the weight {} differ in rank", x.shape(), weight.shape());
  // These are the windows of the convolution whose output is `x`.
  Windows windows(c.attributes, spatial_sizes(weight));
  check_window_axes(windows.kernel);
  windows.outputs = spatial_sizes(x);
  const Shape sizes = transposed_sizes(c.attributes, windows);

  Shape extra;
  bool is_direct = true;
  for (int axis = 0; axis < windows.axes(); ++axis) {
    extra.push_back(sizes[axis] - windows.reach(axis) + 2 * windows.before[axis]);
    is_direct = is_direct && extra[axis] >= 0 && extra[axis] < std::max(windows.stride[axis], windows.dilation[axis]);
  }
  if (is_direct) return transposed_convolution(windows, extra, groups, x, weight, bias);

  const Shape starts = windows.before;
  std::ranges::fill(windows.before, 0);
  std::ranges::fill(extra, 0);
  AnyTensor y = transposed_convolution(windows, extra, groups, x, weight, {});
  Shape per_channel = {y.dim(1)};
  for (int axis = 0; axis < windows.axes(); ++axis) {
    const std::int64_t missing = starts[axis] + sizes[axis] - y.dim(2 + axis);
    if (missing > 0) y = pad(y, {{.axis = 2 + axis, .before = 0, .after = missing}});
    y = y.narrow(2 + axis, starts[axis], sizes[axis]);
    per_channel.push_back(1);
  }
  return bias.has_value() ? y + bias.reshape(per_channel) : y;
}

Outputs run_causal_conv_with_state(const Call& c) {
  const AnyTensor x = c[0];
  const AnyTensor weight = c[1];
  if (x.rank() != 3 || weight.rank() != 3 || weight.dim(0) != x.dim(1) || weight.dim(1) != 1 || weight.dim(2) == 0) {
    fail<ShapeError>("the input {} and the weight {} must be [batch, channels, length] and [channels, 1, taps]",
                     x.shape(), weight.shape());
  }
  const bool is_activated =
      c.attributes.choice<bool>("activation", "none", {{"none", false}, {"silu", true}, {"swish", true}});
  const std::int64_t dilation = c.attributes.integer("dilation", 1);
  const std::int64_t gaps = weight.dim(2) - 1;
  if (dilation < 1 || gaps > (std::int64_t{1} << 60) / dilation)
    fail<ValueError>("the dilation {} is out of range", dilation);
  const Shape state_shape = {x.dim(0), x.dim(1), gaps * dilation};
  const AnyTensor past = c.has(3) ? c[3] : AnyTensor(zeros(state_shape, c.options(result_dtype_for(x))));
  if (past.shape() != state_shape) fail<ShapeError>("the state {} must be {}", past.shape(), state_shape);
  if (x.dim(2) == 0) return {x, past};

  const AnyTensor joined = cat({past, x}, 2);
  const AnyTensor y =
      conv1d(joined, weight, c.optional(2), {.dilation = gaps == 0 ? 1 : dilation, .groups = weight.dim(0)});
  // A view would keep the whole input alive.
  return {is_activated ? silu(y) : y, joined.narrow(2, x.dim(2), state_shape[2]).clone()};
}

constexpr Operator convolution_table[] = {
    {.type = "Conv",
     .since = 1,
     .run = run_conv,
     .attributes = "auto_pad dilations group kernel_shape pads strides",
     .refusal = refuse_many_axes},
    {.type = "com.microsoft.FusedConv",
     .since = 1,
     .run = run_fused_conv,
     .attributes = "activation activation_params auto_pad dilations group kernel_shape pads strides",
     .refusal = fused_conv_refusal},
    {.type = "ConvTranspose",
     .since = 1,
     .run = run_conv_transpose,
     .attributes = "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
     .refusal = refuse_many_axes},
    {"CausalConvWithState", 27, run_causal_conv_with_state, "activation"},
    {"CausalConvWithState", 29, run_causal_conv_with_state, "activation dilation"},
};

}  // namespace

AnyTensor convolve(const Attributes& attributes, const AnyTensor& x, const AnyTensor& weight, const AnyTensor& bias) {
  Windows windows = Windows::over(attributes, spatial_sizes(weight), spatial_sizes(x));
  bool is_symmetric = true;
  bool same = true;
  for (int axis = 0; axis < windows.axes(); ++axis) {
    const std::int64_t size = x.dim(2 + axis);
    // Padding that no window reaches makes no difference.
    is_symmetric = is_symmetric && windows.count(axis, size, windows.before[axis], false) == windows.outputs[axis];
    same = same && windows.stride[axis] == 1 && windows.outputs[axis] == size &&
           windows.before[axis] == (windows.span(axis) - 1) / 2;
  }
  AnyTensor input = x;
  if (!is_symmetric && !same) {
    input = windows.padded(x);
    std::ranges::fill(windows.before, 0);
  }
  const std::int64_t groups = attributes.integer("group", 1);
  if (windows.axes() == 1) return conv1d(input, weight, bias, conv_options_of<1>(windows, groups, same));
  if (windows.axes() == 2) return conv2d(input, weight, bias, conv_options_of<2>(windows, groups, same));
  return conv3d(input, weight, bias, conv_options_of<3>(windows, groups, same));
}

Family convolution_operators() { return convolution_table; }

}  // namespace kiln::onnx
