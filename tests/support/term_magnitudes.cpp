#include "support/term_magnitudes.h"

#include <cmath>
#include <cstdint>

#include "kiln/kiln.h"
#include "support/data.h"

namespace kiln::test {
namespace {

/// A subnormal f32 has the rounding error of the smallest normal one.
constexpr double least_normal_f32 = 0x1p-126;

Tensor<dynamic> f64_on_cpu(const Tensor<dynamic>& x) { return x.to(Device::cpu()).to(DType::f64); }

Tensor<dynamic> magnitude_of(const Tensor<dynamic>& x) { return abs(f64_on_cpu(x)); }

/// For each element, the sum of the others along `axis`. A dominant term is left out before the rest are added, since
/// subtracting it afterwards would lose them.
Tensor<dynamic> sum_of_others(const Tensor<dynamic>& terms, int axis) {
  const Tensor<dynamic> total = sum(terms, axis, keepdim);
  const auto dominates = terms > 0.75 * total;
  return where(dominates, sum(where(dominates, 0, terms), axis, keepdim), total - terms);
}

}  // namespace

TestInputs softmax_terms(const Tensor<dynamic>& x, const Tensor<dynamic>& gradient, int axis) {
  const Tensor<dynamic> g = magnitude_of(gradient);
  const Tensor<dynamic> logs = log_softmax(f64_on_cpu(x), axis);
  const Tensor<dynamic> p = exp(logs);
  return {p, p * (g * -expm1(logs) + sum_of_others(g * p, axis))};
}

TestInputs log_softmax_terms(const Tensor<dynamic>& x, const Tensor<dynamic>& gradient, int axis) {
  const Tensor<dynamic> g = magnitude_of(gradient);
  const Tensor<dynamic> logs = log_softmax(f64_on_cpu(x), axis);
  return {least_normal_f32 - logs, g * -expm1(logs) + (exp(logs) + least_normal_f32) * sum_of_others(g, axis)};
}

TestInputs quiet_softmax_terms(const Tensor<dynamic>& x, const Tensor<dynamic>& gradient, int axis) {
  const Tensor<dynamic> g = magnitude_of(gradient);
  const Tensor<dynamic> p = quiet_softmax(f64_on_cpu(x), axis);
  return {p, p * (g + sum(g * p, axis, keepdim))};
}

TestInputs norm_terms(const TestInputs& inputs, const Tensor<dynamic>& gradient, const NormLayout& layout) {
  const auto mean_of = [&](const Tensor<dynamic>& values) { return mean(values, layout.axes, keepdim); };
  const Tensor<dynamic> x = f64_on_cpu(inputs[0]);
  const Tensor<dynamic> weight = magnitude_of(inputs[1]);
  const Tensor<dynamic> g = magnitude_of(gradient).reshape(x.shape());
  const Tensor<dynamic> deviations = abs(layout.centered ? x - mean_of(x) : x);
  const Tensor<dynamic> scale = rsqrt(mean_of(square(deviations)) + layout.epsilon);
  // The error of the mean is relative to the deviations from it, however large the mean itself is.
  const Tensor<dynamic> z = (deviations + mean_of(deviations) + least_normal_f32) * scale;
  const Tensor<dynamic> of_z = g * weight;
  Axes broadcast_axes;
  for (int axis = 0; axis < weight.rank(); ++axis) {
    if (weight.dim(axis) == 1) broadcast_axes.push_back(axis);
  }
  TestInputs terms = {z * weight, scale * (of_z + mean_of(of_z) + z * mean_of(of_z * z)),
                      sum(g * z + least_normal_f32, broadcast_axes, keepdim)};
  if (inputs.size() > 2) {
    terms[0] = terms[0] + magnitude_of(inputs[2]);
    terms.push_back(sum(g, broadcast_axes, keepdim));
  }
  return terms;
}

TestInputs attention_terms(const TestInputs& inputs, const Tensor<dynamic>& gradient, const AttentionOptions& options) {
  const std::int64_t queries = inputs[0].dim(-2);
  const std::int64_t keys = inputs[1].dim(-2);
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(inputs[0].dim(-1))));
  const auto indices = [](std::int64_t count) { return arange(count, {.device = Device::cpu()}); };
  const auto for_each_head = [&](const Tensor<dynamic>& x) -> Tensor<dynamic> {
    if (x.rank() == 2) return x;
    return take(x, 0, indices(inputs[0].dim(0)) / (inputs[0].dim(0) / x.dim(0)));
  };
  const auto scores_of = [&](const TestInputs& x) {
    const Tensor<dynamic> scores = matmul(x[0], for_each_head(x[1]).transpose()) * scale;
    return x.size() > 3 ? scores + x[3] : scores;
  };
  TestInputs wide;
  TestInputs magnitudes;
  for (const Tensor<dynamic>& input : inputs) {
    wide.push_back(f64_on_cpu(input));
    magnitudes.push_back(magnitude_of(input).require_grad());
  }

  Tensor<dynamic> scores = scores_of(wide);
  if (options.mask.has_value()) scores = where(options.mask.to(Device::cpu()).as<dynamic, Bool>(), scores, -inf);
  if (options.causal) scores = where(indices(queries).unsqueeze(1) + (keys - queries) >= indices(keys), scores, -inf);
  const Tensor<dynamic> p = where(scores == -inf, 0, softmax(scores, -1));
  const Tensor<dynamic> g = magnitude_of(gradient);
  const Tensor<dynamic> values = for_each_head(magnitudes[2]);
  const Tensor<dynamic> result = matmul(p, values);
  const Tensor<dynamic> of_p = matmul(g, values.detach().transpose());
  const Tensor<dynamic> of_scores = p * (of_p + sum(p * of_p, -1, keepdim)) + least_normal_f32 / scale;

  // Both products are linear in each input, so their gradients add up the magnitudes, also over shared heads.
  const Gradients sums = backward(sum(result * g) + sum(scores_of(magnitudes) * of_scores));
  TestInputs terms = {result.detach() + least_normal_f32};
  for (const Tensor<dynamic>& input : magnitudes) terms.push_back(sums[input]);
  return terms;
}

}  // namespace kiln::test
