// layer_norm, rms_norm, group_norm and batch_norm.
#include "kiln/normalization.h"

#include <gtest/gtest.h>

#include "core/context.h"
#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/joining.h"
#include "kiln/reduction.h"
#include "kiln/statistics.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/reference.h"
#include "support/term_magnitudes.h"

namespace kiln::test {
namespace {

Tensor<dynamic> layer_norm_of(const TestInputs& x) { return layer_norm(x[0], x[1], x[2]); }

Tensor<dynamic> rms_norm_of(const TestInputs& x) { return rms_norm(x[0], x[1], {.epsilon = 1e-6}); }

Tensor<dynamic> group_norm_of(const TestInputs& x) { return group_norm(x[0], 2, x[1], x[2]); }

Tensor<dynamic> batch_norm_of(const TestInputs& x) {
  return batch_norm(x[0], x[1], x[2], x[1], x[2], {.training = true}).output;
}

TestInputs with_channel_parameters(const Shape& shape, double mean = 0) {
  TestInputs inputs = uniform_inputs({shape, {shape[1]}, {shape[1]}});
  inputs[0] = floats(uniform(element_count(shape), 7, mean - 2, mean + 2), shape);
  return inputs;
}

/// `inputs[0]` is viewed as `shape`, and its parameters as `parameter_shape`, so that `layout` can name their axes.
void expect_norm_matches_reference(const TestOperation& norm, const TestInputs& inputs, const Shape& shape,
                                   const Shape& parameter_shape, const NormLayout& layout,
                                   Where where = Where::current()) {
  TestInputs views;
  for (const auto& input : inputs) views.push_back(input.view(views.empty() ? shape : parameter_shape));
  const auto gradient = uniform_gradient(inputs[0].shape());
  expect_kernels_match_reference(norm, inputs, gradient, norm_terms(views, gradient, layout), summation_tolerance,
                                 where);
}

TEST(Norms, KernelsMatchTheReferenceEvenWithALargeMean) {
  for (const double mean : {0.0, 1e6}) {
    for (const Shape& shape : {Shape{19, 6}, Shape{9, 86}, Shape{2, 2102}}) {
      expect_norm_matches_reference(layer_norm_of, with_channel_parameters(shape, mean), shape, {1, -1}, {.axes = {1}});
    }
    for (const Shape& shape : {Shape{70, 20}, Shape{9, 4, 7}, Shape{2, 4, 131}, Shape{1, 2, 2101}}) {
      const TestInputs inputs = with_channel_parameters(shape, mean);
      const Shape in_groups = {shape[0], 2, shape[1] / 2, -1};
      expect_norm_matches_reference(group_norm_of, inputs, in_groups, {1, 2, -1, 1}, {.axes = {2, 3}});
      expect_norm_matches_reference(batch_norm_of, inputs, in_groups, {1, 2, -1, 1}, {.axes = {0, 3}});
    }
  }
  expect_norm_matches_reference(rms_norm_of, uniform_inputs({{9, 2, 43}, {2, 43}}), {9, -1}, {1, -1},
                                {.axes = {1}, .centered = false, .epsilon = 1e-6});
}

TEST(Norms, TheReferenceTooIsAccurateWithALargeMean) {
  const detail::ReferenceOnly reference_only;
  const auto x = floats({16777214, 16777215, 16777214, 16777215});
  expect_near(layer_norm(x, {.epsilon = 0}), {-1, 1, -1, 1}, 1e-7);
}

TEST(Norms, HoldForValuesOfAnySize) {
  const auto check = [](DType dtype, double size, double epsilon) {
    SCOPED_TRACE(size);
    // Up to 64 squares are added in one chain, and the root halves their error.
    const double tolerance = 16 * (dtype == DType::f64 ? 0x1p-53 : 0x1p-24);
    for (const std::int64_t n : {2, 4096}) {
      const Values signs = repeated({-1, 1}, n / 2);
      const auto x = floats(repeated({-size, size}, n / 2), {1, 1, n}, dtype);
      const auto one = ones({1});
      const BatchNormOptions training = {.training = true, .epsilon = epsilon};
      expect_near(layer_norm(x, {.epsilon = epsilon}), signs, tolerance);
      expect_near(rms_norm(x, {.epsilon = epsilon}), signs, tolerance);
      expect_near(group_norm(x, 1, {.epsilon = epsilon}), signs, tolerance);
      expect_near(batch_norm(x, one, one, training).output, signs, tolerance);
      expect_near(batch_norm(x.view({n, 1}), one, one, training).output, signs, tolerance);
    }
  };
  for (const double size : {1e18, 1e20, 3e38}) check(DType::f32, size, 1e-5);
  check(DType::bf16, 1e20, 1e-5);
  check(DType::f32, 1e-44, 0);
  for (const double size : {1e200, 1e308}) check(DType::f64, size, 1e-5);
  for (const double size : {1e-200, 1e-322}) check(DType::f64, size, 0);
}

TEST(Norms, GradientsOfBothOrdersScaleWithTheInput) {
  const auto input = floats({1, -2, 4, 0.5}, {4}, DType::f64);
  const auto upstream = floats({1, 2, -1, 3}, {4}, DType::f64);
  const auto gradients = [&](DType dtype, double size) {
    const auto x = (input * size).to(dtype).require_grad();
    const auto weights = (upstream * size).to(dtype);
    const auto first = backward(layer_norm(x, {.epsilon = 0}), weights, {.differentiable = true})[x];
    return cat({first, backward(first, weights)[x]}, 0);
  };
  const Values expected = gradients(DType::f64, 1).to_vector<double>();
  // Differentiating again multiplies each term by an upstream gradient over the standard deviation.
  const auto first_terms = norm_terms({input, ones({4})}, upstream, {.axes = {0}, .epsilon = 0})[1];
  const auto terms = cat({first_terms, first_terms * (mean(abs(upstream)) / stddev(input)).item<double>()}, 0);
  const auto bounds = [&](double epsilon) { return (terms * 4 * epsilon).to_vector<double>(); };
  for (const double size : {0x1p80, 0x1p-80}) expect_within(gradients(DType::f32, size), expected, bounds(f32_epsilon));
  for (const double size : {0x1p700, 0x1p-700})
    expect_within(gradients(DType::f64, size), expected, bounds(f64_epsilon));
}

TEST(BatchNorm, RunningStatisticsHoldHugeValues) {
  for (const auto& [dtype, size] : {std::pair(DType::f32, 0x1p64), std::pair(DType::f64, 0x1p512)}) {
    // The variance of the batch is beyond the dtype, but its share is not.
    const auto zero = zeros({1}, {.dtype = dtype});
    const auto result =
        batch_norm(floats({0, 2 * size}, {2, 1}, dtype), zero, zero, {.training = true, .momentum = 0.125});
    expect_values(result.running_mean, {size / 8});
    expect_values(result.running_variance, {size / 4 * size});
  }
  expect_values(batch_norm(full({1, 1}, 0x1p127), full({1}, -0x1p127), full({1}, 0x1p120)).output, {0x1p68});
}

TEST(Norms, DoNotDependOnTheNumberOfThreads) {
  expect_same_on_any_threads(layer_norm_of, with_channel_parameters({1001, 40}));
  expect_same_on_any_threads(layer_norm_of, with_channel_parameters({2, 66'001}));
  for (const Shape& shape : {Shape{1001, 40}, Shape{9, 6, 701}, Shape{2, 2, 33'001}}) {
    expect_same_on_any_threads(group_norm_of, with_channel_parameters(shape));
    expect_same_on_any_threads(batch_norm_of, with_channel_parameters(shape));
  }
}

TEST(Norms, AConstantRowGivesTheBias) {
  for (const std::int64_t n : lengths) {
    expect_near(layer_norm(full({n}, 1234.567), ones({n}), full({n}, 3.0)), repeated({3}, n), 1e-6);
    expect_all(layer_norm(full({n}, 1.234e30)), 0);
    expect_all(rms_norm(zeros({n})), 0);
  }
}

TEST(Norms, TheResultHasTheDtypeOfTheInput) {
  for (const DType dtype : float_dtypes) {
    const auto x = floats({1, 3}, {1, 2}, dtype);
    expect_identical(layer_norm(x, floats({2, 4}, {2}, DType::f64), {.epsilon = 0}), floats({-2, 4}, {1, 2}, dtype));
    expect_type(batch_norm(x, zeros({2}), ones({2})).output, dtype, {1, 2});
  }
}

TEST(BatchNorm, TrainingReturnsUntrackedStatisticsAndWritesNothing) {
  const auto mean = zeros({1}).require_grad();
  const auto variance = ones({1});
  const auto x = floats({1, 5}, {2, 1}).require_grad();
  const auto result = batch_norm(x, mean, variance, {.training = true, .momentum = 0.5, .epsilon = 0});
  expect_values(result.output, {-1, 1});
  expect_tensor(result.running_mean, {1}, {1.5});
  expect_tensor(result.running_variance, {1}, {4.5});
  EXPECT_FALSE(result.running_mean.requires_grad() || result.running_variance.requires_grad());
  expect_values(mean, {0});
  expect_values(variance, {1});
}

TEST(BatchNorm, InferenceFusesWithWhatFollows) {
  const auto x = counting({8, 4, 1000});
  const auto vector = floats({1, 2, 3, 4});
  const Meter meter;
  relu(batch_norm(x, vector, vector, vector, vector).output).eval();
  EXPECT_LT(meter.elements(), x.size() + 100);
}

TEST(Norms, BadArgumentsThrow) {
  const auto x = counting({2, 6});
  const auto six = ones({6});
  EXPECT_ERROR(ShapeError, "layer_norm: input [2, 6] and weight [5]: the weight must be [6]", layer_norm(x, ones({5})));
  EXPECT_ERROR(ShapeError, "the bias must be [6]", layer_norm(x, six, ones({2, 6})));
  EXPECT_ERROR(ShapeError, "rms_norm: [2, 6] cannot be normalized over its last 3", rms_norm(x, {.trailing_axes = 3}));
  EXPECT_ERROR(ValueError, "layer_norm: epsilon is -1", layer_norm(x, {.epsilon = -1}));
  EXPECT_ERROR(ValueError, "batch_norm: the running mean or variance", batch_norm(x, Tensor<1>(), Tensor<1>()));
  expect_identical(layer_norm(x, Tensor<1>(), Tensor<1>()), layer_norm(x));
  EXPECT_ERROR(ValueError, "group_norm: 0 groups", group_norm(x, 0));
  EXPECT_ERROR(ShapeError, "do not divide into 4 groups", group_norm(x, 4));
  EXPECT_ERROR(ShapeError, "group_norm: the input [6]", group_norm(counting({6}), 1));
  EXPECT_ERROR(ShapeError, "the running variance must be [6]", batch_norm(x, six, ones({2})));
  EXPECT_ERROR(ValueError, "batch_norm: momentum is 2", batch_norm(x, six, six, {.momentum = 2}));
  EXPECT_ERROR(ShapeError, "one value for each channel", batch_norm(counting({1, 6}), six, six, {.training = true}));
}

}  // namespace
}  // namespace kiln::test
