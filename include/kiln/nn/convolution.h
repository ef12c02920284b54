/// \file
/// Convolutions and their transposes as layers. Weight and bias start uniform within `1 / sqrt(fan_in)` of zero.
#pragma once

#include <cstdint>

#include "kiln/convolution.h"
#include "kiln/nn/module.h"
#include "kiln/padding.h"

namespace kiln {
namespace nn {

/// The optional settings of `Conv`: those of `ConvOptions`, and two more.
template <int N>
struct ConvLayerOptions {
  detail::NamedOnly named = {};
  Spatial<N> stride = 1;
  Spatial<N> padding = 0;
  Spatial<N> dilation = 1;
  std::int64_t groups = 1;
  bool same = false;
  bool bias = true;
  /// What the padding holds. The default is zeros.
  PadMode padding_mode = PadMode::constant;
};

/// Those of `ConvTranspose`: those of `ConvTransposeOptions`, and one more.
template <int N>
struct ConvTransposeLayerOptions {
  detail::NamedOnly named = {};
  Spatial<N> stride = 1;
  Spatial<N> padding = 0;
  Spatial<N> output_padding = 0;
  Spatial<N> dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

}  // namespace nn

namespace detail {

/// New leaves for a convolution. Throws `ValueError` unless the groups divide both numbers of channels.
AnyTensor convolution_weight(std::int64_t in, std::int64_t out, const Shape& kernel, const ConvSettings& settings);
Tensor<1> bias_for(const AnyTensor& weight, std::int64_t out);

AnyTensor padded_convolution(const AnyTensor& x, const AnyTensor& weight, const AnyTensor& bias,
                             const ConvSettings& settings, PadMode mode);

/// What `nn::Conv` and `nn::ConvTranspose` share.
template <int N>
class ConvolutionLayer {
 public:
  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    KILN_REQUIRE_RANK("convolution", x, N + 1, N + 2,
                      "a convolution over N axes needs an input [batch, channels, N sizes] or [channels, N sizes]");
    return typed<Rank, K>(
        padded_convolution(convolution_operand("convolution", x), untyped(weight), untyped(bias), settings_, mode_));
  }

  Tensor<N + 2> weight;
  Tensor<1> bias;

 protected:
  ConvolutionLayer(Size in, Size out, const Spatial<N>& kernel, const ConvSettings& settings, bool has_bias,
                   PadMode mode)
      : weight(typed<N + 2>(convolution_weight(in, out, kernel.values(), settings))),
        bias(has_bias ? bias_for(weight, out) : Tensor<1>()),
        settings_(settings),
        mode_(mode) {}

 private:
  ConvSettings settings_;
  PadMode mode_;
  KILN_MODULE(weight, bias)
};

}  // namespace detail

namespace nn {

/// A convolution over `N` axes. Its `weight` is [out, in / groups, kernel...], and its `bias` [out] or has no value.
template <int N>
class Conv : public detail::ConvolutionLayer<N> {
 public:
  Conv(detail::Size in, detail::Size out, const Spatial<N>& kernel, const ConvLayerOptions<N>& options = {})
      : detail::ConvolutionLayer<N>(in, out, kernel,
                                    ConvOptions<N>{.stride = options.stride,
                                                   .padding = options.padding,
                                                   .dilation = options.dilation,
                                                   .groups = options.groups,
                                                   .same = options.same},
                                    options.bias, options.padding_mode) {}
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

/// A transposed convolution. Its `weight` is [in, out / groups, kernel...].
template <int N>
class ConvTranspose : public detail::ConvolutionLayer<N> {
 public:
  ConvTranspose(detail::Size in, detail::Size out, const Spatial<N>& kernel,
                const ConvTransposeLayerOptions<N>& options = {})
      : detail::ConvolutionLayer<N>(in, out, kernel,
                                    ConvTransposeOptions<N>{.stride = options.stride,
                                                            .padding = options.padding,
                                                            .output_padding = options.output_padding,
                                                            .dilation = options.dilation,
                                                            .groups = options.groups},
                                    options.bias, PadMode::constant) {}
};

using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;

}  // namespace nn
}  // namespace kiln
