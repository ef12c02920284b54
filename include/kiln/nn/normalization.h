/// \file
/// The norms as layers. A weight starts as ones, and a bias as zeros. One that the options leave out has no value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kiln/nn/module.h"
#include "kiln/normalization.h"

namespace kiln::nn {

/// The optional settings of `LayerNorm` and `GroupNorm`.
struct NormOptions {
  detail::NamedOnly named = {};
  double epsilon = 1e-5;
  /// Whether there are a weight and a bias.
  bool affine = true;
  /// Leaves out only the bias if false.
  bool bias = true;
};

/// Normalizes over the last axis, which has `size` entries, or over the last axes, which have `shape`.
class LayerNorm {
 public:
  explicit LayerNorm(const Shape& shape, const NormOptions& options = {});
  explicit LayerNorm(const detail::Integer auto& size, const NormOptions& options = {})
      : LayerNorm(Shape{size}, options) {}
  template <detail::Integer Size>
  explicit LayerNorm(const Size (&shape)[1], const NormOptions& options = {}) : LayerNorm(shape[0], options) {}

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    return detail::typed<Rank, K>(forward(detail::trailing_input("LayerNorm", x)));
  }

  Tensor<dynamic> weight;
  Tensor<dynamic> bias;

 private:
  AnyTensor forward(const AnyTensor& x) const;

  Shape shape_;
  double epsilon_;
  KILN_MODULE(weight, bias)
};

/// The optional settings of `RMSNorm`.
struct RMSNormLayerOptions {
  detail::NamedOnly named = {};
  /// The default is that of `rms_norm`.
  std::optional<double> epsilon = {};
  /// Whether there is a weight.
  bool affine = true;
};

/// `rms_norm` over the same axes as `LayerNorm`.
class RMSNorm {
 public:
  explicit RMSNorm(const Shape& shape, const RMSNormLayerOptions& options = {});
  explicit RMSNorm(const detail::Integer auto& size, const RMSNormLayerOptions& options = {})
      : RMSNorm(Shape{size}, options) {}
  template <detail::Integer Size>
  explicit RMSNorm(const Size (&shape)[1], const RMSNormLayerOptions& options = {}) : RMSNorm(shape[0], options) {}

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    return detail::typed<Rank, K>(forward(detail::trailing_input("RMSNorm", x)));
  }

  Tensor<dynamic> weight;

 private:
  AnyTensor forward(const AnyTensor& x) const;

  Shape shape_;
  std::optional<double> epsilon_;
  KILN_MODULE(weight)
};

/// `group_norm` of [batch, channels, ...]. Throws `ValueError` unless the groups divide the channels.
class GroupNorm {
 public:
  GroupNorm(detail::Size groups, detail::Size channels, const NormOptions& options = {});

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    return detail::typed<Rank, K>(forward(detail::channel_input("GroupNorm", x)));
  }

  Tensor<1> weight;
  Tensor<1> bias;

 private:
  AnyTensor forward(const AnyTensor& x) const;

  std::int64_t groups_;
  std::int64_t channels_;
  double epsilon_;
  KILN_MODULE(weight, bias)
};

/// The optional settings of `InstanceNorm`.
struct InstanceNormOptions {
  detail::NamedOnly named = {};
  double epsilon = 1e-5;
  /// Whether there are a weight and a bias.
  bool affine = false;
};

/// Normalizes each channel of each sample of [batch, channels, N sizes], or of one sample without the batch axis.
template <int N>
class InstanceNorm : public GroupNorm {
 public:
  explicit InstanceNorm(detail::Size channels, const InstanceNormOptions& options = {})
      : GroupNorm(channels, channels, {.epsilon = options.epsilon, .affine = options.affine}) {}

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    KILN_REQUIRE_RANK("InstanceNorm", x, N + 1, N + 2,
                      "instance norm needs an input [batch, channels, N sizes] or [channels, N sizes]");
    const AnyTensor& input = detail::float_operand("InstanceNorm", x);
    detail::require_rank("InstanceNorm", input, N + 1, N + 2, "the input is [batch, channels, N sizes] or one sample");
    const GroupNorm& norm = *this;
    return detail::typed<Rank, K>(input.rank() == N + 2 ? norm(input) : norm(input.unsqueeze(0)).squeeze(0));
  }
};

using InstanceNorm1d = InstanceNorm<1>;
using InstanceNorm2d = InstanceNorm<2>;
using InstanceNorm3d = InstanceNorm<3>;

/// The optional settings of `BatchNorm`.
struct BatchNormLayerOptions {
  detail::NamedOnly named = {};
  double epsilon = 1e-5;
  /// The share of each batch in the running statistics. Without one, all batches so far count equally.
  std::optional<double> momentum = 0.1;
  /// Whether there are a weight and a bias.
  bool affine = true;
  /// If false, there are no running statistics, and each batch is normalized by its own.
  bool track_running_stats = true;
};

/// `batch_norm` of [batch, channels, ...], with any number of further axes. While it is training, a call writes the
/// running statistics, and so only one thread may make one at a time. A `checkpoint` counts its batch once.
class BatchNorm {
 public:
  explicit BatchNorm(detail::Size channels, const BatchNormLayerOptions& options = {});

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x) const {
    return detail::typed<Rank, K>(forward(detail::channel_input("BatchNorm", x)));
  }

  Tensor<1> weight;
  Tensor<1> bias;
  Buffer<1> running_mean;
  Buffer<1> running_var;
  Buffer<0, Int> num_batches_tracked;
  Training training;

 private:
  AnyTensor forward(const AnyTensor& x) const;
  void track(const AnyTensor& mean, const AnyTensor& variance) const;

  std::int64_t channels_;
  BatchNormLayerOptions options_;
  KILN_MODULE(weight, bias, running_mean, running_var, num_batches_tracked, training)
};

using BatchNorm1d = BatchNorm;
using BatchNorm2d = BatchNorm;
using BatchNorm3d = BatchNorm;

}  // namespace kiln::nn
