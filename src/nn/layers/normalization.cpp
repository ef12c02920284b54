#include "kiln/nn/normalization.h"

#include <algorithm>

#include "core/fail.h"
#include "fusion/observer.h"
#include "nn/layers/weights.h"
#include "ops/operators.h"

namespace kiln::nn {
namespace {

template <int Rank>
Tensor<Rank> leaf_if(bool is_wanted, const char* layer, const Shape& shape, double value) {
  Tensor<Rank> leaf = detail::constant_leaf(layer, shape, value).as<Rank>();
  return is_wanted ? leaf : Tensor<Rank>();
}

// A norm without a weight would otherwise take an input of any shape.

void check_last_axes(const char* layer, const AnyTensor& x, const Shape& shape) {
  if (x.rank() < shape.rank() || !std::equal(shape.begin(), shape.end(), x.shape().end() - shape.rank()))
    detail::fail<ShapeError>("{}: the input {} does not end in {}", layer, x.shape(), shape);
}

void check_channels(const char* layer, const AnyTensor& x, std::int64_t channels) {
  if (x.rank() < 2 || x.dim(1) != channels)
    detail::fail<ShapeError>("{}: the input {} is not [batch, {}, ...]", layer, x.shape(), channels);
}

}  // namespace

LayerNorm::LayerNorm(const Shape& shape, const NormOptions& options)
    : weight(leaf_if<dynamic>(options.affine, "LayerNorm", shape, 1)),
      bias(leaf_if<dynamic>(options.affine && options.bias, "LayerNorm", shape, 0)),
      shape_(shape),
      epsilon_(options.epsilon) {}

AnyTensor LayerNorm::forward(const AnyTensor& x) const {
  check_last_axes("LayerNorm", x, shape_);
  return detail::layer_norm(x, {weight, bias}, {.epsilon = epsilon_, .trailing_axes = shape_.rank()});
}

RMSNorm::RMSNorm(const Shape& shape, const RMSNormLayerOptions& options)
    : weight(leaf_if<dynamic>(options.affine, "RMSNorm", shape, 1)), shape_(shape), epsilon_(options.epsilon) {}

AnyTensor RMSNorm::forward(const AnyTensor& x) const {
  check_last_axes("RMSNorm", x, shape_);
  return detail::rms_norm(x, {weight}, {.epsilon = epsilon_, .trailing_axes = shape_.rank()});
}

GroupNorm::GroupNorm(detail::Size groups, detail::Size channels, const NormOptions& options)
    : weight(leaf_if<1>(options.affine, "GroupNorm", {channels}, 1)),
      bias(leaf_if<1>(options.affine && options.bias, "GroupNorm", {channels}, 0)),
      groups_(groups),
      channels_(channels),
      epsilon_(options.epsilon) {
  if (groups_ < 1 || channels_ % groups_ != 0)
    detail::fail<ValueError>("GroupNorm: {} channels do not divide into {} groups", channels_, groups_);
}

AnyTensor GroupNorm::forward(const AnyTensor& x) const {
  check_channels("GroupNorm", x, channels_);
  return detail::group_norm(x, groups_, {weight, bias}, {.epsilon = epsilon_});
}

BatchNorm::BatchNorm(detail::Size channels, const BatchNormLayerOptions& options)
    : weight(leaf_if<1>(options.affine, "BatchNorm", {channels}, 1)),
      bias(leaf_if<1>(options.affine, "BatchNorm", {channels}, 0)),
      // Many published checkpoints are older than this counter.
      num_batches_tracked({}, {.required = false}),
      channels_(channels),
      options_(options) {
  if (options.momentum && !(*options.momentum >= 0 && *options.momentum <= 1))
    detail::fail<ValueError>("BatchNorm: momentum is {}: it must be 0 to 1", *options.momentum);
  if (!options.track_running_stats) return;
  running_mean = zeros({channels});
  running_var = ones({channels});
  num_batches_tracked = scalar(0);
}

AnyTensor BatchNorm::forward(const AnyTensor& x) const {
  check_channels("BatchNorm", x, channels_);
  const bool has_statistics = running_mean.has_value();
  if (has_statistics && !training)
    return detail::batch_norm(x, running_mean, running_var, {weight, bias}, {.epsilon = options_.epsilon}).output;

  // With a momentum of 1 the statistics are the batch's own. The output then depends on nothing that this call changes,
  // so a checkpoint can compute it again.
  const AnyTensor none =
      detail::full("BatchNorm", {channels_}, 0, Float, {detail::arithmetic_dtype(x.dtype()), x.device()});
  const auto [output, mean, variance] =
      detail::batch_norm(x, none, none, {weight, bias}, {.training = true, .momentum = 1, .epsilon = options_.epsilon});
  const detail::Observer* observer = detail::current_context.observer;
  if (has_statistics && x.size() > 0 && (observer == nullptr || !observer->is_replaying())) track(mean, variance);
  return output;
}

void BatchNorm::track(const AnyTensor& mean, const AnyTensor& variance) const {
  const detail::DefaultFloatingPointMode mode;
  const detail::ContextScope unobserved(detail::current_context.observer, nullptr);
  const NoGrad writing;
  num_batches_tracked += 1;
  const double share = options_.momentum ? *options_.momentum : 1 / num_batches_tracked.item<double>();
  const auto move_towards = [&](const AnyTensor& running, const AnyTensor& latest) {
    running.assign(running * (1 - share) + latest * share);
    running.eval();
  };
  move_towards(running_mean, mean);
  move_towards(running_var, variance);
}

}  // namespace kiln::nn
