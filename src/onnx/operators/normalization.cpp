// The softmaxes, and the norms that are not layer norms.
#include "kiln/normalization.h"

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/reduction.h"
#include "kiln/softmax.h"
#include "kiln/statistics.h"
#include "onnx/operators/families.h"
#include "onnx/operators/precision.h"
#include "onnx/runtime/call.h"

namespace kiln::onnx {
namespace {

AnyTensor softmax_along(const AnyTensor& x, std::int64_t axis) { return softmax(x, axis); }

AnyTensor log_softmax_along(const AnyTensor& x, std::int64_t axis) { return log_softmax(x, axis); }

AnyTensor hardmax_along(const AnyTensor& x, std::int64_t axis) {
  if (x.size() == 0) return x;
  Shape along = {x.dim(axis)};
  while (along.rank() < x.rank() - axis) along.push_back(1);
  const AnyTensor positions = arange(x.dim(axis), {.dtype = DType::i64, .device = x.device()}).reshape(along);
  return (argmax(x, axis, keepdim) == positions).to(result_dtype_for(x));
}

/// Before opset 13, the axis and all that follow it count as one.
template <AnyTensor (*Function)(const AnyTensor&, std::int64_t)>
Outputs run_softmax_form(const Call& c) {
  const AnyTensor x = c[0];
  const bool merges = c.opset() < 13;
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", merges ? 1 : -1), x.rank());
  if (!merges || axis == x.rank() - 1) return Function(x, axis);
  return Function(x.flatten(axis), axis).reshape(x.shape());
}

Outputs batch_norm_in_training(const Call& c, const AnyTensor& x, double epsilon) {
  // Kiln's `batch_norm` would give running statistics with the unbiased variance, and refuse a batch of one value.
  // With the channels first, each is a row of a layer norm.
  const std::int64_t channels = x.dim(1);
  for (std::size_t i = 1; i <= 4; ++i) {
    if (c[i].shape() != Shape{channels})
      fail<ShapeError>("input {} is {}, and must be [{}]", i, c[i].shape(), channels);
  }
  const AnyTensor by_channel = at_least_f32(x).swap_dims(0, 1);
  const AnyTensor rows = by_channel.flatten(1);
  const AnyTensor y = layer_norm(rows, {.epsilon = epsilon}) * c[1].unsqueeze(1) + c[2].unsqueeze(1);
  const double momentum = c.attributes.number("momentum", 0.9F);
  const auto updated = [&](const AnyTensor& running, const AnyTensor& current) {
    return (at_least_f32(running) * momentum + current * (1 - momentum)).to(running.dtype());
  };
  return {y.reshape(by_channel.shape()).swap_dims(0, 1).to(result_dtype_for(x)).reshape(c[0].shape()),
          updated(c[3], mean(rows, 1)), updated(c[4], var(rows, 1))};
}

Outputs run_batch_normalization(const Call& c) {
  const AnyTensor given = c[0];
  const AnyTensor x = given.rank() == 1 ? given.unsqueeze(1) : given;
  const double epsilon = c.attributes.number("epsilon", 1e-5F);
  // Before opset 14, only the number of outputs tells the mode.
  if (c.opset() < 14 ? c.wants(1) || c.wants(2) : c.attributes.flag("training_mode"))
    return batch_norm_in_training(c, x, epsilon);
  const AnyTensor y = batch_norm(x, c[3], c[4], c[1], c[2], {.epsilon = epsilon}).output;
  return given.rank() == 1 ? y.squeeze(1) : y;
}

std::string batch_normalization_refusal(const Node& node) {
  if (!node.attributes.flag("spatial", true)) return "spatial=0";
  // Their meaning was never specified, and opset 14 removed them.
  for (std::size_t i = 3; i < node.outputs.size(); ++i) {
    if (node.outputs[i] != no_value) return "the outputs saved_mean and saved_var";
  }
  return {};
}

Outputs run_instance_normalization(const Call& c) {
  const AnyTensor x = c[0];
  return group_norm(x, std::max<std::int64_t>(x.dim(1), 1), c[1], c[2],
                    {.epsilon = c.attributes.number("epsilon", 1e-5F)});
}

Outputs run_group_normalization(const Call& c) {
  const AnyTensor x = c[0];
  const std::int64_t groups = c.attributes.integer("num_groups");
  // Before opset 21 there is a scale and a bias for each group.
  const auto by_channel = [&](const AnyTensor& vector) {
    if (c.opset() >= 21 || groups < 1 || vector.shape() != Shape{groups}) return vector;
    return vector.unsqueeze(1).expand({groups, x.dim(1) / groups}).flatten();
  };
  return group_norm(x, groups, by_channel(c[1]), by_channel(c[2]), {.epsilon = c.attributes.number("epsilon", 1e-5F)});
}

Outputs run_lp_normalization(const Call& c) {
  const AnyTensor x = at_least_f32(c[0]);
  const std::int64_t axis = checked_axis(c.attributes.integer("axis", -1), x.rank());
  const AnyTensor length = norm(x, axis, keepdim, {.p = static_cast<double>(c.attributes.integer("p", 2))});
  return (x / where(length == 0, 1, length)).to(result_dtype_for(c[0]));
}

std::string lp_normalization_refusal(const Node& node) {
  const std::int64_t p = node.attributes.integer("p", 2);
  return p == 1 || p == 2 ? std::string() : fmt::format("p={}", p);
}

Outputs run_mean_variance_normalization(const Call& c) {
  const AnyTensor x = at_least_f32(c[0]);
  Axes axes = c.attributes.has("axes") ? Axes(c.attributes.integers("axes")) : Axes{0, 2, 3};
  if (axes.empty()) {
    for (int axis = 0; axis < x.rank(); ++axis) axes.push_back(axis);
  }
  const AnyTensor divisor = stddev(x, axes, keepdim) + c.attributes.number("epsilon", 1e-9F);
  return ((x - mean(x, axes, keepdim)) / divisor).to(result_dtype_for(c[0]));
}

constexpr Operator normalization_table[] = {
    {"Softmax", 1, run_softmax_form<softmax_along>, "axis"},
    {"LogSoftmax", 1, run_softmax_form<log_softmax_along>, "axis"},
    {"Hardmax", 1, run_softmax_form<hardmax_along>, "axis"},
    {.type = "BatchNormalization",
     .since = 7,
     .run = run_batch_normalization,
     .attributes = "epsilon momentum spatial training_mode",
     .statistics = {3, 4},
     .refusal = batch_normalization_refusal},
    {"InstanceNormalization", 6, run_instance_normalization, "epsilon"},
    {"GroupNormalization", 18, run_group_normalization, "epsilon num_groups stash_type"},
    {.type = "LpNormalization",
     .since = 1,
     .run = run_lp_normalization,
     .attributes = "axis p",
     .refusal = lp_normalization_refusal},
    {"MeanVarianceNormalization", 9, run_mean_variance_normalization, "axes epsilon"},
};

}  // namespace

Family normalization_operators() { return normalization_table; }

}  // namespace kiln::onnx
