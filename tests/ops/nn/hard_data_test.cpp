// The fast kernels of the softmaxes, the norms and attention against their references in f64, on outliers, huge and
// tiny magnitudes, large means and exact zeros. Each output has a bound of its own, from the terms that it is made of.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "core/context.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/reference.h"

namespace kiln::test {
namespace {

using DynamicTensor = Tensor<dynamic>;

/// Uniform values from -1 to 1, times `scale`, plus `mean`.
struct RowKind {
  double scale = 1;
  double mean = 0;
  /// It replaces one element, unless it is 0.
  double outlier = 0;
  bool is_mostly_zeros = false;
};

constexpr std::array<RowKind, 13> row_kinds = {{{},
                                                {.outlier = 25},
                                                {.outlier = 1e9},
                                                {.outlier = -3e38},
                                                {.scale = 60},
                                                {.scale = 1e20},
                                                {.scale = 3e38},
                                                {.scale = 1e-25},
                                                {.scale = 1e-42},
                                                {.mean = 1e6},
                                                {.scale = 1e31, .mean = -2e37},
                                                {.scale = 0, .mean = 1.234e15},
                                                {.is_mostly_zeros = true}}};
constexpr auto row_kind_count = static_cast<std::int64_t>(row_kinds.size());

/// [rows, length], in which the kinds of row take turns.
DynamicTensor hard_rows(std::int64_t rows, std::int64_t length) {
  Values values = uniform(rows * length, 1);
  for (std::int64_t row = 0; row < rows; ++row) {
    const RowKind& kind = row_kinds.at(static_cast<std::size_t>(row % row_kind_count));
    double* first = values.data() + row * length;
    for (std::int64_t i = 0; i < length; ++i) {
      first[i] = kind.is_mostly_zeros && i % 7 != 0 ? 0 : first[i] * kind.scale + kind.mean;
    }
    if (kind.outlier != 0) first[(length * 3 / 4 + row) % length] = kind.outlier;
  }
  return floats(values, {rows, length});
}

DynamicTensor uniform_tensor(const Shape& shape, std::uint64_t seed) {
  return floats(uniform(element_count(shape), seed), shape);
}

DynamicTensor in_f64(const DynamicTensor& x) { return x.to(DType::f64); }

/// The result, and then the gradient of each input, given that of the result.
TestInputs outputs_of_both_passes(const TestOperation& operation, const TestInputs& inputs,
                                  const DynamicTensor& gradient) {
  TestInputs leaves;
  for (const DynamicTensor& input : inputs) leaves.push_back(input.require_grad());
  const DynamicTensor result = operation(leaves);
  const Gradients gradients = backward(result, gradient);
  TestInputs all = {result.detach()};
  for (const DynamicTensor& leaf : leaves) all.push_back(gradients[leaf]);
  return all;
}

/// Outputs whose terms f32 cannot hold are not judged, and subnormal ones may be off by some of their steps.
void expect_within_terms(const DynamicTensor& actual, const DynamicTensor& expected, const DynamicTensor& terms,
                         double tolerance) {
  const DynamicTensor error = abs(in_f64(actual) - expected) / (terms * tolerance + 0x1p-143);
  const DynamicTensor judged = where(terms > std::numeric_limits<float>::max(), 0, error);
  EXPECT_LE(max(judged).item<double>(), 1) << "at element " << argmax(judged).item<std::int64_t>();
}

/// The kernels on every target, and the reference in f32, are within `tolerance` times `terms` of the reference in f64.
/// `terms` has the summed magnitudes of the terms of the result, and then of those of each gradient.
void expect_near_reference_in_f64(const TestOperation& operation, const TestInputs& inputs,
                                  const DynamicTensor& gradient, const TestInputs& terms, double tolerance) {
  TestInputs expected;
  const auto check = [&] {
    expect_within_terms(operation(inputs), expected[0], terms[0], tolerance);
    const TestInputs actual = outputs_of_both_passes(operation, inputs, gradient);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "output " << i << " for " << inputs[0].shape());
      expect_within_terms(actual[i], expected[i], terms[i], tolerance);
    }
  };
  {
    SCOPED_TRACE("the reference");
    const detail::ReferenceOnly reference_only;
    TestInputs wide_inputs;
    for (const DynamicTensor& input : inputs) wide_inputs.push_back(in_f64(input));
    expected = outputs_of_both_passes(operation, wide_inputs, in_f64(gradient));
    check();
  }
  on_every_target(check);
}

TEST(HardData, Softmaxes) {
  // An exponent of up to 104 is rounded once, and its power inherits that error.
  constexpr double tolerance = 128 * 0x1p-24;
  for (const auto& [length, axis] : {std::pair(3, 1), {61, 1}, {2100, 1}, {70, 0}}) {
    const DynamicTensor rows = hard_rows(length > 100 ? row_kind_count : 2 * row_kind_count, length);
    const DynamicTensor x = axis == 1 ? rows : rows.transpose().contiguous();
    const DynamicTensor gradient = uniform_tensor(x.shape(), 2);
    const DynamicTensor g = abs(in_f64(gradient));
    const DynamicTensor logs = log_softmax(in_f64(x), axis);
    const DynamicTensor p = exp(logs);
    const DynamicTensor own = g * -expm1(logs);
    const int along = axis;
    const auto of_others = [&](const DynamicTensor& terms) { return relu(sum(terms, along, keepdim) - terms); };

    expect_near_reference_in_f64([&](const TestInputs& v) { return log_softmax(v[0], along); }, {x}, gradient,
                                 {-logs + 0x1p-126, own + (p + 0x1p-126) * of_others(g)}, tolerance);
    expect_near_reference_in_f64([&](const TestInputs& v) { return softmax(v[0], along); }, {x}, gradient,
                                 {p, p * (own + of_others(g * p))}, tolerance);
    const DynamicTensor quiet = quiet_softmax(in_f64(x), axis);
    expect_near_reference_in_f64([&](const TestInputs& v) { return quiet_softmax(v[0], along); }, {x}, gradient,
                                 {quiet, quiet * (g + sum(g * quiet, axis, keepdim))}, tolerance);
  }
}

/// `norm` takes [sets, m, n] and a weight of `weight_shape`, and normalizes each set.
void expect_accurate_norm(const std::function<DynamicTensor(const DynamicTensor&, const DynamicTensor&, double)>& norm,
                          bool centered, const Shape& shape, const Shape& weight_shape) {
  constexpr double tolerance = 32 * 0x1p-24;  // a term is rounded a few times, and so is a sum at each level
  const DynamicTensor weight = uniform_tensor(weight_shape, 3);
  const auto per_set = [](const DynamicTensor& values) { return mean(values, {1, 2}, keepdim); };
  for (const auto& [epsilon, size] : {std::pair(1e-5, 1.0), {0.0, 1.0}, {1e-5, 1e-20}}) {
    DynamicTensor x = hard_rows(shape[0], shape[1] * shape[2]).reshape(shape);
    // Equal values have no norm without an epsilon.
    if (epsilon == 0) x = where(var(in_f64(x), {1, 2}, keepdim) == 0, uniform_tensor(shape, 4), x);
    const DynamicTensor gradient = uniform_tensor(shape, 2) * size;
    const DynamicTensor distances = centered ? in_f64(x) - per_set(in_f64(x)) : in_f64(x);
    const DynamicTensor scale = rsqrt(per_set(square(distances)) + epsilon);
    const DynamicTensor z = (abs(distances) + per_set(abs(distances)) + 0x1p-126) * scale;
    const DynamicTensor pull = abs(in_f64(gradient) * weight);
    Axes shared;
    for (int axis = 0; axis < 3; ++axis) {
      if (weight_shape[axis] == 1) shared.push_back(axis);
    }
    const double chosen = epsilon;
    expect_near_reference_in_f64([&](const TestInputs& v) { return norm(v[0], v[1].flatten(), chosen); }, {x, weight},
                                 gradient,
                                 {z * abs(weight), scale * (pull + per_set(pull) + z * per_set(pull * z)),
                                  sum(abs(gradient) * z + 0x1p-126, shared, keepdim)},
                                 tolerance);
  }
}

TEST(HardData, LayerAndRmsNorms) {
  for (const std::int64_t length : {5, 2100}) {
    expect_accurate_norm(
        [](const DynamicTensor& x, const DynamicTensor& w, double e) { return layer_norm(x, w, {.epsilon = e}); }, true,
        {row_kind_count, 1, length}, {1, 1, length});
  }
  expect_accurate_norm(
      [](const DynamicTensor& x, const DynamicTensor& w, double e) { return rms_norm(x, w, {.epsilon = e}); }, false,
      {row_kind_count, 1, 77}, {1, 1, 77});
}

TEST(HardData, GroupAndBatchNorms) {
  const auto by_groups = [](const DynamicTensor& x, const DynamicTensor& w, double e) {
    return group_norm(x.reshape({1, -1, x.dim(2)}), row_kind_count, w, DynamicTensor(), {.epsilon = e})
        .reshape(x.shape());
  };
  const auto by_channels = [](const DynamicTensor& x, const DynamicTensor& w, double e) {
    const DynamicTensor running = ones_like(w);
    return batch_norm(x.swap_dims(0, 1), running, running, w, DynamicTensor(), {.training = true, .epsilon = e})
        .output.swap_dims(0, 1);
  };
  for (const Shape& shape : {Shape{row_kind_count, 70, 3}, Shape{row_kind_count, 3, 131}}) {
    expect_accurate_norm(by_groups, true, shape, {row_kind_count, shape[1], 1});
    expect_accurate_norm(by_channels, true, shape, {row_kind_count, 1, 1});
  }
}

TEST(HardData, Attention) {
  constexpr double tolerance = 32 * 0x1p-24;  // as for the norms, since no score is large
  constexpr std::int64_t size = 4;
  constexpr double scale = 0.5;
  for (const auto& [queries, keys] : {std::pair<std::int64_t, std::int64_t>(2, 700), {70, 130}}) {
    const DynamicTensor q = uniform_tensor({queries, size}, 5);
    const DynamicTensor k = uniform_tensor({keys, size}, 6);
    // Each column of the values is of one kind, and each query sees a band of the keys, so only some see an outlier.
    const DynamicTensor v = hard_rows(row_kind_count, keys).transpose().contiguous();
    const auto lag = arange(keys - queries, keys).unsqueeze(1) - arange(0, keys);
    const auto band = lag < keys / 4;
    const DynamicTensor p =
        softmax(where(band & (lag >= 0), matmul(in_f64(q), in_f64(k).transpose()) * scale, -inf), 1);
    const TestOperation attend = [&](const TestInputs& x) {
      return attention(x[0], x[1], x[2], {.mask = band, .causal = true, .scale = scale});
    };
    // Each query has a gradient for just one column, so that the huge values do not drown the others.
    const auto chosen = (arange(0, queries).unsqueeze(1) - arange(0, row_kind_count)) % row_kind_count == 0;
    const DynamicTensor gradient = where(chosen, uniform_tensor({queries, row_kind_count}, 2) * 0.01, 0);
    const DynamicTensor pull = matmul(abs(in_f64(gradient)), abs(in_f64(v)).transpose());
    const DynamicTensor of_scores = p * (pull + sum(p * pull, 1, keepdim)) * scale + 0x1p-126;
    expect_near_reference_in_f64(
        attend, {q, k, v}, gradient,
        {matmul(p, abs(in_f64(v))) + 0x1p-126, matmul(of_scores, abs(in_f64(k))),
         matmul(of_scores.transpose(), abs(in_f64(q))), matmul(p.transpose(), abs(in_f64(gradient)))},
        tolerance);
  }
}

}  // namespace
}  // namespace kiln::test
