// The optional kernels of the softmaxes, the norms and attention against their references in f64, on outliers, huge and
// tiny magnitudes, large means and exact zeros. Each output has a bound of its own, from the terms that it is made of.
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <functional>
#include <utility>

#include "core/context.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/reference.h"
#include "support/term_magnitudes.h"

namespace kiln::test {
namespace {

using DynamicTensor = Tensor<dynamic>;

/// Uniform values from -1 to 1, times `scale`, plus `mean`.
struct RowKind {
  double scale = 1;
  double mean = 0;
  /// If this is not 0, it replaces one element of the row.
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

TEST(HardData, Softmaxes) {
  // An exponent of up to 104 is rounded once, and its power inherits that error.
  constexpr double tolerance = 64 * f32_epsilon;
  for (const auto& [length, axis] : {std::pair(3, 1), {61, 1}, {2100, 1}, {70, 0}}) {
    const DynamicTensor rows = hard_rows(length > 100 ? row_kind_count : 2 * row_kind_count, length);
    const DynamicTensor x = axis == 1 ? rows : rows.transpose().contiguous();
    const DynamicTensor gradient = uniform_tensor(x.shape(), 2);
    const int along = axis;
    expect_kernels_match_reference([&](const TestInputs& v) { return log_softmax(v[0], along); }, {x}, gradient,
                                   log_softmax_terms(x, gradient, axis), tolerance);
    expect_kernels_match_reference([&](const TestInputs& v) { return softmax(v[0], along); }, {x}, gradient,
                                   softmax_terms(x, gradient, axis), tolerance);
    expect_kernels_match_reference([&](const TestInputs& v) { return quiet_softmax(v[0], along); }, {x}, gradient,
                                   quiet_softmax_terms(x, gradient, axis), tolerance);
  }
}

/// `norm` takes an input of three axes, a weight of `weight_shape` and an epsilon, and normalizes over the last two
/// axes.
void expect_accurate_norm(const std::function<DynamicTensor(const DynamicTensor&, const DynamicTensor&, double)>& norm,
                          bool centered, const Shape& shape, const Shape& weight_shape) {
  const DynamicTensor weight = uniform_tensor(weight_shape, 3);
  for (const auto& [epsilon, size] : {std::pair(1e-5, 1.0), {0.0, 1.0}, {1e-5, 1e-20}}) {
    DynamicTensor x = hard_rows(shape[0], shape[1] * shape[2]).reshape(shape);
    // Equal values have no norm without an epsilon.
    if (epsilon == 0) x = where(var(x.to(DType::f64), {1, 2}, keepdim) == 0, uniform_tensor(shape, 4), x);
    const DynamicTensor gradient = uniform_tensor(shape, 2) * size;
    const NormLayout layout = {.axes = {1, 2}, .centered = centered, .epsilon = epsilon};
    expect_kernels_match_reference([&](const TestInputs& v) { return norm(v[0], v[1].flatten(), layout.epsilon); },
                                   {x, weight}, gradient, norm_terms({x, weight}, gradient, layout),
                                   summation_tolerance);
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
  constexpr std::int64_t size = 4;
  for (const auto& [queries, keys] : {std::pair<std::int64_t, std::int64_t>(2, 700), {70, 130}}) {
    const DynamicTensor q = uniform_tensor({queries, size}, 5);
    const DynamicTensor k = uniform_tensor({keys, size}, 6);
    // Each column of the values is of one kind, and each query sees a band of the keys, so only some see an outlier.
    const DynamicTensor v = hard_rows(row_kind_count, keys).transpose().contiguous();
    const auto lag = arange(keys - queries, keys).unsqueeze(1) - arange(0, keys);
    const AttentionOptions options = {.mask = lag < keys / 4, .causal = true};
    const TestOperation attend = [&](const TestInputs& x) { return attention(x[0], x[1], x[2], options); };
    // Each query has a gradient for just one column, so that the huge values do not drown the others.
    const auto chosen = (arange(0, queries).unsqueeze(1) - arange(0, row_kind_count)) % row_kind_count == 0;
    const DynamicTensor gradient = where(chosen, uniform_tensor({queries, row_kind_count}, 2) * 0.01, 0);
    expect_kernels_match_reference(attend, {q, k, v}, gradient, attention_terms({q, k, v}, gradient, options),
                                   summation_tolerance);
  }
}

}  // namespace
}  // namespace kiln::test
