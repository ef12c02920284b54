/// \file
/// Normalization layers. Each computes `(x - mean) / sqrt(variance + epsilon) * weight + bias`, with the biased
/// variance; they differ in which elements share their statistics.
///
/// A weight or bias with no value is left out. Inputs may have any finite size: no square overflows or underflows on
/// the way. The result has the shape and dtype of `x`. Shapes that do not fit throw `ShapeError`, and a bad option
/// `ValueError`.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "kiln/detail/named_only.h"
#include "kiln/tensor.h"

namespace kiln {

struct LayerNormOptions {
  detail::NamedOnly named = {};
  double epsilon = 1e-5;
  /// How many of the last axes are normalized together. The default is the weight's rank, or 1 without a weight.
  std::optional<std::int64_t> trailing_axes = {};
};

struct RmsNormOptions {
  detail::NamedOnly named = {};
  /// The default is the machine epsilon of f32, or of f64 for such an input.
  std::optional<double> epsilon = {};
  /// As in `LayerNormOptions`.
  std::optional<std::int64_t> trailing_axes = {};
};

struct GroupNormOptions {
  detail::NamedOnly named = {};
  double epsilon = 1e-5;
};

struct BatchNormOptions {
  detail::NamedOnly named = {};
  /// Whether to use the statistics of this batch, and not the running ones.
  bool training = false;
  /// The share of this batch in the new running statistics, from 0 to 1.
  double momentum = 0.1;
  double epsilon = 1e-5;
};

/// The result of `batch_norm`. If an operand is an `AnyTensor`, so are all three.
template <int Rank, Kind K = Float>
struct BatchNormResult {
  Tensor<Rank, K> output;
  /// The running statistics for the next call. They are never tracked.
  detail::ResultTensor<1, K> running_mean;
  detail::ResultTensor<1, K> running_variance;
};

namespace detail {

/// The parameters of a norm. One that is absent has no value.
struct NormParameters {
  AnyTensor weight = {};
  AnyTensor bias = {};
};

using AnyBatchNormResult = BatchNormResult<dynamic, dynamic_kind>;

AnyTensor layer_norm(const AnyTensor& x, const NormParameters& parameters, const LayerNormOptions& options);
AnyTensor rms_norm(const AnyTensor& x, const NormParameters& parameters, const RmsNormOptions& options);
AnyTensor group_norm(const AnyTensor& x, std::int64_t groups, const NormParameters& parameters,
                     const GroupNormOptions& options);
AnyBatchNormResult batch_norm(const AnyTensor& x, const AnyTensor& running_mean, const AnyTensor& running_variance,
                              const NormParameters& parameters, const BatchNormOptions& options);

/// The untyped handle of the input of a norm over the last axes.
template <int Rank, Kind K>
auto& trailing_input(const char* operation, const Tensor<Rank, K>& x) {
  float_operand(operation, x);
  KILN_REQUIRE_RANK(operation, x, 1, max_rank, "this norm needs a tensor with at least one axis");
  return untyped(x);
}

template <int InputRank, int Rank, Kind K>
auto& trailing_parameter(const char* operation, const Tensor<Rank, K>& x) {
  float_operand(operation, x);
  KILN_REQUIRE_RANK(operation, x, 1, InputRank == dynamic ? max_rank : InputRank,
                    "the weight and bias of this norm have the shape of the last axes of its input");
  return untyped(x);
}

/// The untyped handle of the input of a norm with parameters for each channel.
template <int Rank, Kind K>
auto& channel_input(const char* operation, const Tensor<Rank, K>& x) {
  float_operand(operation, x);
  KILN_REQUIRE_RANK(operation, x, 2, max_rank, "this norm needs a tensor of shape [batch, channels, ...]");
  return untyped(x);
}

template <int Rank, Kind K>
auto& channel_parameter(const char* operation, const Tensor<Rank, K>& x) {
  float_operand(operation, x);
  KILN_REQUIRE_RANK(operation, x, 1, 1, "the parameters and statistics of this norm have the shape [channels]");
  return untyped(x);
}

// In these four, `parameters` are the weight and the bias, as far as they are given.

template <int Rank, Kind K, class... Parameters>
auto typed_layer_norm(const LayerNormOptions& options, const Tensor<Rank, K>& x, const Parameters&... parameters) {
  return typed<Rank, K, static_kind<Parameters>...>(layer_norm(
      trailing_input("layer_norm", x), NormParameters{trailing_parameter<Rank>("layer_norm", parameters)...}, options));
}

template <int Rank, Kind K, class... Parameters>
auto typed_rms_norm(const RmsNormOptions& options, const Tensor<Rank, K>& x, const Parameters&... parameters) {
  return typed<Rank, K, static_kind<Parameters>...>(rms_norm(
      trailing_input("rms_norm", x), NormParameters{trailing_parameter<Rank>("rms_norm", parameters)...}, options));
}

template <int Rank, Kind K, class... Parameters>
auto typed_group_norm(const GroupNormOptions& options, const Tensor<Rank, K>& x, std::int64_t groups,
                      const Parameters&... parameters) {
  return typed<Rank, K, static_kind<Parameters>...>(group_norm(
      channel_input("group_norm", x), groups, NormParameters{channel_parameter("group_norm", parameters)...}, options));
}

template <int Rank, Kind K, class Mean, class Variance, class... Parameters>
auto typed_batch_norm(const BatchNormOptions& options, const Tensor<Rank, K>& x, const Mean& mean,
                      const Variance& variance, const Parameters&... parameters) {
  const char* name = "batch_norm";
  AnyBatchNormResult result =
      batch_norm(channel_input(name, x), channel_parameter(name, mean), channel_parameter(name, variance),
                 NormParameters{channel_parameter(name, parameters)...}, options);
  if constexpr (OneOf<AnyTensor, Tensor<Rank, K>, Mean, Variance, Parameters...>) {
    return result;
  } else {
    return BatchNormResult<Rank>{typed<Rank>(std::move(result.output)), typed<1>(std::move(result.running_mean)),
                                 typed<1>(std::move(result.running_variance))};
  }
}

}  // namespace detail

/// Normalizes over the last axes of `x`, whose shape `weight` and `bias` have.
template <int Rank, Kind K, detail::TensorHandle Weight, detail::TensorHandle Bias>
[[nodiscard]] auto layer_norm(const Tensor<Rank, K>& x, const Weight& weight, const Bias& bias,
                              const LayerNormOptions& options = {}) {
  return detail::typed_layer_norm(options, x, weight, bias);
}
template <int Rank, Kind K, detail::TensorHandle Weight>
[[nodiscard]] auto layer_norm(const Tensor<Rank, K>& x, const Weight& weight, const LayerNormOptions& options = {}) {
  return detail::typed_layer_norm(options, x, weight);
}
template <int Rank, Kind K>
[[nodiscard]] auto layer_norm(const Tensor<Rank, K>& x, const LayerNormOptions& options = {}) {
  return detail::typed_layer_norm(options, x);
}

/// `x / sqrt(mean(x * x) + epsilon) * weight` over the last axes of `x`, whose shape `weight` has.
template <int Rank, Kind K, detail::TensorHandle Weight>
[[nodiscard]] auto rms_norm(const Tensor<Rank, K>& x, const Weight& weight, const RmsNormOptions& options = {}) {
  return detail::typed_rms_norm(options, x, weight);
}
template <int Rank, Kind K>
[[nodiscard]] auto rms_norm(const Tensor<Rank, K>& x, const RmsNormOptions& options = {}) {
  return detail::typed_rms_norm(options, x);
}

/// Normalizes each sample of [batch, channels, ...] over each of `groups` equal groups of adjacent channels. `weight`
/// and `bias` are [channels]. With a group for each channel this is instance normalization.
template <int Rank, Kind K, detail::TensorHandle Weight, detail::TensorHandle Bias>
[[nodiscard]] auto group_norm(const Tensor<Rank, K>& x, detail::Size groups, const Weight& weight, const Bias& bias,
                              const GroupNormOptions& options = {}) {
  return detail::typed_group_norm(options, x, groups, weight, bias);
}
template <int Rank, Kind K>
[[nodiscard]] auto group_norm(const Tensor<Rank, K>& x, detail::Size groups, const GroupNormOptions& options = {}) {
  return detail::typed_group_norm(options, x, groups);
}

/// Normalizes each channel of [batch, channels, ...]; the other tensors are [channels]. It writes to none of them.
///
/// In training it uses the statistics of `x`, and returns the running ones moved towards those, with the unbiased
/// variance; a single value for each channel throws `ShapeError`. Otherwise it uses the running statistics and returns
/// them unchanged, and is an element-wise operation that fuses with its neighbours.
template <int Rank, Kind K, detail::TensorHandle Mean, detail::TensorHandle Variance, detail::TensorHandle Weight,
          detail::TensorHandle Bias>
[[nodiscard]] auto batch_norm(const Tensor<Rank, K>& x, const Mean& running_mean, const Variance& running_variance,
                              const Weight& weight, const Bias& bias, const BatchNormOptions& options = {}) {
  return detail::typed_batch_norm(options, x, running_mean, running_variance, weight, bias);
}
template <int Rank, Kind K, detail::TensorHandle Mean, detail::TensorHandle Variance>
[[nodiscard]] auto batch_norm(const Tensor<Rank, K>& x, const Mean& running_mean, const Variance& running_variance,
                              const BatchNormOptions& options = {}) {
  return detail::typed_batch_norm(options, x, running_mean, running_variance);
}

}  // namespace kiln
