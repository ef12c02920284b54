/// \file
/// Convolution, in the deep-learning sense: the kernel is not flipped.
///
/// The input is [batch, channels, sizes...], or one sample without the batch axis. The weight is [out_channels,
/// channels / groups, kernel...] and the bias [out_channels]. Element-wise operations on the result, such as an
/// activation, run on each part of it while that is still in cache. Shapes that do not fit throw `ShapeError`, and
/// options out of range `ValueError`.
///
/// A term with a factor of zero, such as padding or a masked weight, is zero even if its other factor is infinite or
/// NaN.
#pragma once

#include <cstdint>

#include "kiln/detail/named_only.h"
#include "kiln/spatial.h"
#include "kiln/tensor.h"

namespace kiln {

/// The optional settings of a convolution over `N` axes.
template <int N>
struct ConvOptions {
  detail::NamedOnly named = {};
  Spatial<N> stride = 1;
  /// Zeros at both ends of each axis.
  Spatial<N> padding = 0;
  /// The distance between the kernel's taps.
  Spatial<N> dilation = 1;
  /// Each group of output channels sees only its group of input channels. One for each channel is depthwise.
  std::int64_t groups = 1;
  /// Pads so that the result has the input's sizes, with any odd zero at the end. It excludes `stride` and `padding`.
  bool same = false;
};

/// Those of a transposed convolution, which are the settings of the convolution that it is the transpose of.
template <int N>
struct ConvTransposeOptions {
  detail::NamedOnly named = {};
  Spatial<N> stride = 1;
  Spatial<N> padding = 0;
  /// Added to the result's sizes, to choose among those that the stride maps to the input's.
  Spatial<N> output_padding = 0;
  Spatial<N> dilation = 1;
  std::int64_t groups = 1;
};

namespace detail {

/// Either of the above, with one entry for each axis.
struct ConvSettings {
  template <int N>
  ConvSettings(const ConvOptions<N>& options)
      : stride(options.stride.values()),
        padding(options.padding.values()),
        dilation(options.dilation.values()),
        groups(options.groups),
        same(options.same) {}
  template <int N>
  ConvSettings(const ConvTransposeOptions<N>& options)
      : stride(options.stride.values()),
        padding(options.padding.values()),
        output_padding(options.output_padding.values()),
        dilation(options.dilation.values()),
        groups(options.groups),
        transposed(true) {}

  Shape stride;
  Shape padding;
  Shape output_padding;
  Shape dilation;
  std::int64_t groups;
  bool same = false;
  bool transposed = false;
};

AnyTensor convolution(const AnyTensor& x, const AnyTensor& weight, const AnyTensor* bias, const ConvSettings& settings);

auto& convolution_operand(const char* operation, const TensorHandle auto& x) {
  KILN_REQUIRE_KIND(operation, x, floats, "a convolution needs Float tensors; convert with .to<Float>()");
  return untyped(x);
}

inline const AnyTensor* convolution_bias(const char* /*operation*/) { return nullptr; }
auto* convolution_bias(const char* operation, const TensorHandle auto& bias) {
  KILN_REQUIRE_RANK(operation, bias, 1, 1, "a convolution needs a bias of shape [out_channels]");
  return &convolution_operand(operation, bias);
}

/// It takes one bias or none.
template <int N, int Rank, Kind K, class Weight, class... Bias>
auto typed_convolution(const char* operation, const ConvSettings& settings, const Tensor<Rank, K>& x,
                       const Weight& weight, const Bias&... bias) {
  convolution_operand(operation, x);
  convolution_operand(operation, weight);
  KILN_REQUIRE_RANK(operation, x, N + 1, N + 2,
                    "a convolution over N axes needs an input [batch, channels, N sizes] or [channels, N sizes]");
  KILN_REQUIRE_RANK(operation, weight, N + 2, N + 2,
                    "a convolution over N axes needs a weight with two axes of channels and N of the kernel");
  return typed<Rank, K, static_kind<Weight>, static_kind<Bias>...>(
      convolution(untyped(x), untyped(weight), convolution_bias(operation, bias...), settings));
}

}  // namespace detail

/// Each size becomes `(size + 2 * padding - dilation * (kernel - 1) - 1) / stride + 1`.
template <int Rank, Kind K, detail::TensorHandle Weight>
[[nodiscard]] auto conv1d(const Tensor<Rank, K>& x, const Weight& weight, const ConvOptions<1>& options = {}) {
  return detail::typed_convolution<1>("conv1d", options, x, weight);
}
template <int Rank, Kind K, detail::TensorHandle Weight, detail::TensorHandle Bias>
[[nodiscard]] auto conv1d(const Tensor<Rank, K>& x, const Weight& weight, const Bias& bias,
                          const ConvOptions<1>& options = {}) {
  return detail::typed_convolution<1>("conv1d", options, x, weight, bias);
}

/// As `conv1d`, over height and width.
template <int Rank, Kind K, detail::TensorHandle Weight>
[[nodiscard]] auto conv2d(const Tensor<Rank, K>& x, const Weight& weight, const ConvOptions<2>& options = {}) {
  return detail::typed_convolution<2>("conv2d", options, x, weight);
}
template <int Rank, Kind K, detail::TensorHandle Weight, detail::TensorHandle Bias>
[[nodiscard]] auto conv2d(const Tensor<Rank, K>& x, const Weight& weight, const Bias& bias,
                          const ConvOptions<2>& options = {}) {
  return detail::typed_convolution<2>("conv2d", options, x, weight, bias);
}

/// As `conv1d`, over depth, height and width.
template <int Rank, Kind K, detail::TensorHandle Weight>
[[nodiscard]] auto conv3d(const Tensor<Rank, K>& x, const Weight& weight, const ConvOptions<3>& options = {}) {
  return detail::typed_convolution<3>("conv3d", options, x, weight);
}
template <int Rank, Kind K, detail::TensorHandle Weight, detail::TensorHandle Bias>
[[nodiscard]] auto conv3d(const Tensor<Rank, K>& x, const Weight& weight, const Bias& bias,
                          const ConvOptions<3>& options = {}) {
  return detail::typed_convolution<3>("conv3d", options, x, weight, bias);
}

/// The transpose of `conv1d`, with a weight of [channels, out_channels / groups, kernel...]. Each size becomes
/// `(size - 1) * stride - 2 * padding + dilation * (kernel - 1) + output_padding + 1`.
template <int Rank, Kind K, detail::TensorHandle Weight>
[[nodiscard]] auto conv_transpose1d(const Tensor<Rank, K>& x, const Weight& weight,
                                    const ConvTransposeOptions<1>& options = {}) {
  return detail::typed_convolution<1>("conv_transpose1d", options, x, weight);
}
template <int Rank, Kind K, detail::TensorHandle Weight, detail::TensorHandle Bias>
[[nodiscard]] auto conv_transpose1d(const Tensor<Rank, K>& x, const Weight& weight, const Bias& bias,
                                    const ConvTransposeOptions<1>& options = {}) {
  return detail::typed_convolution<1>("conv_transpose1d", options, x, weight, bias);
}

/// As `conv_transpose1d`, over height and width.
template <int Rank, Kind K, detail::TensorHandle Weight>
[[nodiscard]] auto conv_transpose2d(const Tensor<Rank, K>& x, const Weight& weight,
                                    const ConvTransposeOptions<2>& options = {}) {
  return detail::typed_convolution<2>("conv_transpose2d", options, x, weight);
}
template <int Rank, Kind K, detail::TensorHandle Weight, detail::TensorHandle Bias>
[[nodiscard]] auto conv_transpose2d(const Tensor<Rank, K>& x, const Weight& weight, const Bias& bias,
                                    const ConvTransposeOptions<2>& options = {}) {
  return detail::typed_convolution<2>("conv_transpose2d", options, x, weight, bias);
}

/// As `conv_transpose1d`, over depth, height and width.
template <int Rank, Kind K, detail::TensorHandle Weight>
[[nodiscard]] auto conv_transpose3d(const Tensor<Rank, K>& x, const Weight& weight,
                                    const ConvTransposeOptions<3>& options = {}) {
  return detail::typed_convolution<3>("conv_transpose3d", options, x, weight);
}
template <int Rank, Kind K, detail::TensorHandle Weight, detail::TensorHandle Bias>
[[nodiscard]] auto conv_transpose3d(const Tensor<Rank, K>& x, const Weight& weight, const Bias& bias,
                                    const ConvTransposeOptions<3>& options = {}) {
  return detail::typed_convolution<3>("conv_transpose3d", options, x, weight, bias);
}

}  // namespace kiln
