// Layer, RMS, group and batch norm. They share one reference implementation and one pair of kernels.
#include "kiln/normalization.h"

#include <array>
#include <cmath>
#include <limits>

#include "core/fail.h"
#include "kiln/autodiff.h"
#include "ops/elementwise/non_finite.h"
#include "ops/gradients/backward.h"
#include "ops/kernel_operands.h"
#include "ops/operators.h"
#include "ops/reduction/scaling.h"
#include "platform/floating_point_mode.h"

namespace kiln::detail {
namespace {

/// The input, the weight and the bias.
using NormOperands = std::array<AnyTensor, 3>;

/// The result of a norm. Only a batch norm is sure to have the mean and the variance, with an element for each set.
struct Normalized {
  AnyTensor output;
  AnyTensor mean = {};
  /// The variance of the input after `scaling`.
  AnyTensor variance = {};
  Scaling scaling = {};
};

/// The statistics of `sets` along `axes`. All but the mean are of the values after `scaling`.
struct SetMoments {
  SetMoments() = default;
  SetMoments(const Normalization& norm, const AnyTensor& sets, const Axes& axes, const Scaling& by)
      : scaling(by), distances(by.apply(sets)) {
    if (norm.centered) {
      // A large mean is rounded by more than the distances can bear, so it serves as a first estimate only.
      const AnyTensor estimate = reduce_keeping(ReduceOp::mean, distances.detach(), axes);
      distances = distances - estimate;
      const AnyTensor excess = reduce_keeping(ReduceOp::mean, distances, axes);
      distances = distances - excess;
      if (norm.across_batch) mean = by.undo(where(is_finite(estimate), estimate + excess.detach(), estimate));
    }
    variance = reduce_keeping(ReduceOp::mean, square(distances), axes);
    with_epsilon = variance + by.apply(by.apply(full_like("norm", variance, norm.epsilon, {})));
  }

  Scaling scaling;
  AnyTensor distances;
  AnyTensor mean;
  AnyTensor variance;
  AnyTensor with_epsilon;
};

SetMoments moments_in_range(const Normalization& norm, const AnyTensor& sets, const Axes& axes) {
  SetMoments unscaled = can_inspect(sets) ? SetMoments(norm, sets, axes, {}) : SetMoments();
  if (needed_no_scaling(unscaled.with_epsilon)) return unscaled;
  const AnyTensor spread = norm.centered ? spread_along(sets, axes) : largest_magnitude(sets, axes);
  // Equal values are not scaled, for they may be huge, and epsilon is all that they are divided by.
  return {norm, sets, axes, Scaling(where(spread == 0, 0, maximum(spread, std::sqrt(norm.epsilon))))};
}

Normalized norm_reference(const Normalization& norm, std::span<const AnyTensor> operands) {
  const AnyTensor& x = operands[0];
  const Shape by_channel = {norm.batch, norm.channels, norm.positions};
  const SetMoments moments = norm.across_batch
                                 ? moments_in_range(norm, x.reshape(by_channel), {0, 2})
                                 : moments_in_range(norm, x.reshape({norm.batch, norm.groups, norm.set_size()}), {2});
  AnyTensor y = (moments.distances * (1 / sqrt(moments.with_epsilon))).reshape(by_channel);
  if (operands[1].has_value()) y = y * operands[1].reshape({norm.channels, 1});
  if (operands[2].has_value()) y = y + operands[2].reshape({norm.channels, 1});
  return {y.reshape(x.shape()), moments.mean, moments.variance, moments.scaling};
}

void norm_backward_by_kernel(const JointBackward& step, const Normalization& norm, const NormOperands& operands,
                             const AnyTensor& statistics) {
  const auto x = KernelInput::contiguous(operands[0]);
  const auto weight = KernelInput::contiguous(operands[1]);
  const auto gradient = KernelInput::contiguous(step.gradient);
  NormOperands out;
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (step.wants(i)) out[i] = fusion::allocated(operands[i].shape(), DType::f32, step.gradient.device());
  }
  launch_on("norm gradient", {&x, &weight, &gradient})
      .normalization_backward(
          norm, x.array(), weight.array(), first_element<SetStatistics>(statistics), gradient.array(),
          {first_element<float>(out[0]), first_element<float>(out[1]), first_element<float>(out[2])});
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (step.wants(i)) step.give(i, out[i]);
  }
}

Normalized norm_by_kernel(const Normalization& norm, NormOperands operands) {
  std::array<const AnyTensor*, 3> inputs = {};
  bool tracked = false;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!operands[i].has_value()) continue;
    if (!operands[i].is_contiguous()) operands[i] = operands[i].clone();
    inputs[i] = &operands[i];
    tracked = tracked || is_tracked(operands[i]);
  }
  const KernelInput x(operands[0]);
  const KernelInput weight(operands[1]);
  const KernelInput bias(operands[2]);
  const Device device = operands[0].device();
  const AnyTensor statistics =
      tracked || norm.across_batch ? fusion::allocated({norm.sets(), 2}, DType::f64, device) : AnyTensor();
  Normalized result = {fusion::allocated(operands[0].shape(), DType::f32, device)};
  launch_on("norm", {&x, &weight, &bias})
      .normalization(norm, x.array(), weight.array(), bias.array(), first_element<SetStatistics>(statistics),
                     first_element<float>(result.output));
  if (norm.across_batch) {
    result.mean = statistics.slice(Range{}, 0);
    result.variance = statistics.slice(Range{}, 1);
  }
  if (!tracked) return result;

  NormOperands kept;
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (operands[i].has_value()) kept[i] = saved(operands[i]);
  }
  result.output = record_jointly(
      std::move(result.output), inputs, Keeps::captures, [norm, kept, statistics](const JointBackward& step) {
        if (!recording_enabled()) return norm_backward_by_kernel(step, norm, kept, statistics);
        differentiate_reference(
            step, kept, [&](std::span<const AnyTensor> aliases) { return norm_reference(norm, aliases).output; });
      });
  return result;
}

/// The dtype of arithmetic is f64 if any of the tensors is f64, and otherwise f32.
DType norm_arithmetic(std::initializer_list<const AnyTensor*> tensors) {
  for (const AnyTensor* x : tensors) {
    if (x->has_value() && x->dtype() == DType::f64) return DType::f64;
  }
  return DType::f32;
}

Normalized normalized(Normalization norm, const AnyTensor& x, const NormParameters& parameters) {
  norm.dtype = norm_arithmetic({&x, &parameters.weight, &parameters.bias});
  NormOperands operands = {x, parameters.weight, parameters.bias};
  for (AnyTensor& operand : operands) {
    if (operand.has_value()) operand = in_dtype(operand, norm.dtype);
  }
  Normalized result = x.size() > 0 && has_kernel(x.device(), norm) ? norm_by_kernel(norm, std::move(operands))
                                                                   : norm_reference(norm, operands);
  result.output = in_dtype(result.output, plain_dtype(x.dtype()));
  return result;
}

double checked_epsilon(const char* operation, double epsilon) {
  if (!std::isfinite(epsilon) || epsilon < 0) {
    fail<ValueError>("{}: epsilon is {}: it must be finite and not negative", operation, epsilon);
  }
  return epsilon;
}

void check_norm_parameter(const char* operation, const char* name, const AnyTensor& parameter, const AnyTensor& x,
                          const Shape& expected) {
  if (parameter.has_value() && parameter.shape() != expected) {
    fail<ShapeError>("{0}: input {1} and {2} {3}: the {2} must be {4}", operation, x.shape(), name, parameter.shape(),
                     expected);
  }
}

Normalization trailing_norm(const char* operation, const AnyTensor& x, const NormParameters& parameters,
                            std::optional<std::int64_t> trailing_axes, double epsilon) {
  const std::int64_t axes = trailing_axes.value_or(parameters.weight.has_value() ? parameters.weight.rank() : 1);
  if (axes < 1 || axes > x.rank()) {
    fail<ShapeError>("{}: {} cannot be normalized over its last {} axes", operation, x.shape(), axes);
  }
  Normalization norm{.epsilon = checked_epsilon(operation, epsilon)};
  Shape trailing;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < x.rank() - axes) {
      norm.batch *= x.shape()[axis];
    } else {
      trailing.push_back(x.shape()[axis]);
    }
  }
  norm.channels = count_of(trailing);
  check_norm_parameter(operation, "weight", parameters.weight, x, trailing);
  check_norm_parameter(operation, "bias", parameters.bias, x, trailing);
  return norm;
}

Normalization channel_norm(const char* operation, const AnyTensor& x, const NormParameters& parameters,
                           double epsilon) {
  if (x.rank() < 2) fail<ShapeError>("{}: the input {} must be [batch, channels, ...]", operation, x.shape());
  Normalization norm{.batch = x.dim(0), .channels = x.dim(1), .epsilon = checked_epsilon(operation, epsilon)};
  for (int axis = 2; axis < x.rank(); ++axis) norm.positions *= x.shape()[axis];
  check_norm_parameter(operation, "weight", parameters.weight, x, {norm.channels});
  check_norm_parameter(operation, "bias", parameters.bias, x, {norm.channels});
  return norm;
}

AnyTensor batch_norm_by_running_statistics(const AnyTensor& x, const AnyTensor& mean, const AnyTensor& variance,
                                           const NormParameters& parameters, double epsilon) {
  const DType dtype = norm_arithmetic({&x, &parameters.weight, &parameters.bias});
  Shape per_channel = {x.dim(1)};
  while (per_channel.rank() < x.rank() - 1) per_channel.push_back(1);
  const auto wide = [&](const AnyTensor& vector) { return in_dtype(vector, dtype).reshape(per_channel); };
  const AnyTensor deviation = sqrt(wide(variance) + epsilon);
  const AnyTensor scale = parameters.weight.has_value() ? wide(parameters.weight) / deviation : 1 / deviation;
  const AnyTensor center = wide(mean);
  const auto scale_distances = [&] {
    constexpr double huge = 0x1p100;
    if (is_known_within(center, 0, huge)) return (in_dtype(x, dtype) - center) * scale;
    // The distance from a huge mean could overflow, but half of it cannot.
    const AnyTensor share = where(abs(center) > huge, 0.5, 1.0).to(dtype);
    return (in_dtype(x, dtype) * share - center * share) * (scale / share);
  };
  const AnyTensor scaled = scale_distances();
  return in_dtype(parameters.bias.has_value() ? scaled + wide(parameters.bias) : scaled, plain_dtype(x.dtype()));
}

}  // namespace

AnyTensor layer_norm(const AnyTensor& x, const NormParameters& parameters, const LayerNormOptions& options) {
  const Normalization norm = trailing_norm("layer_norm", x, parameters, options.trailing_axes, options.epsilon);
  return normalized(norm, x, parameters).output;
}

AnyTensor rms_norm(const AnyTensor& x, const NormParameters& parameters, const RmsNormOptions& options) {
  const double epsilon = options.epsilon.value_or(x.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon()
                                                                          : std::numeric_limits<float>::epsilon());
  Normalization norm = trailing_norm("rms_norm", x, parameters, options.trailing_axes, epsilon);
  norm.centered = false;
  return normalized(norm, x, parameters).output;
}

AnyTensor group_norm(const AnyTensor& x, std::int64_t groups, const NormParameters& parameters,
                     const GroupNormOptions& options) {
  Normalization norm = channel_norm("group_norm", x, parameters, options.epsilon);
  if (groups < 1) fail<ValueError>("group_norm: {} groups: there must be at least one", groups);
  if (norm.channels % groups != 0) {
    fail<ShapeError>("group_norm: the {} channels of {} do not divide into {} groups", norm.channels, x.shape(),
                     groups);
  }
  norm.groups = norm.channels > 0 ? groups : 1;
  return normalized(norm, x, parameters).output;
}

AnyBatchNormResult batch_norm(const AnyTensor& x, const AnyTensor& running_mean, const AnyTensor& running_variance,
                              const NormParameters& parameters, const BatchNormOptions& options) {
  const DefaultFloatingPointMode mode;
  Normalization norm = channel_norm("batch_norm", x, parameters, options.epsilon);
  norm.groups = norm.channels;
  norm.across_batch = true;
  if (!running_mean.has_value() || !running_variance.has_value()) {
    fail<ValueError>("batch_norm: the running mean or variance for {} has no value", x.shape());
  }
  check_norm_parameter("batch_norm", "running mean", running_mean, x, {norm.channels});
  check_norm_parameter("batch_norm", "running variance", running_variance, x, {norm.channels});
  const double momentum = options.momentum;
  if (!(momentum >= 0 && momentum <= 1)) fail<ValueError>("batch_norm: momentum is {}: it must be 0 to 1", momentum);
  if (options.training && norm.set_size() == 1) {
    fail<ShapeError>("batch_norm: {} has one value for each channel, and training needs more", x.shape());
  }

  const Normalized batch =
      options.training
          ? normalized(norm, x, parameters)
          : Normalized{batch_norm_by_running_statistics(x, running_mean, running_variance, parameters, norm.epsilon)};
  const NoGrad untracked;
  if (!options.training || x.size() == 0) {
    return {batch.output, plain(running_mean).clone(), plain(running_variance).clone()};
  }
  const auto updated = [&](const AnyTensor& running, const AnyTensor& added) {
    return in_dtype(widened(running) * (1 - momentum) + added.reshape({norm.channels}), plain_dtype(running.dtype()));
  };
  const auto count = static_cast<double>(norm.set_size());
  const AnyTensor scaled_variance = batch.variance * (momentum * (count / (count - 1)));
  return {batch.output, updated(running_mean, batch.mean * momentum),
          updated(running_variance, batch.scaling.undo(batch.scaling.undo(scaled_variance)))};
}

}  // namespace kiln::detail
