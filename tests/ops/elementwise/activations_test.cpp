// What libtorch cannot show of the activations: limits, tails, costs and errors.
#include "kiln/activations.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/quantization.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/device_accuracy.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

struct ActivationLimits {
  const char* name;
  Tensor<dynamic> (*function)(const Tensor<dynamic>&);
  /// At -inf and at inf.
  Values values;
  Values slopes;
  /// The magnitudes at which the slopes have reached their limits.
  Values sizes = {1e4, 3e38, inf};
};

#define KILN_ACTIVATION(...) #__VA_ARGS__, [](const Tensor<dynamic>& x) { return __VA_ARGS__; }

std::vector<ActivationLimits> all_activations() {
  return {
      {KILN_ACTIVATION(leaky_relu(x, 0.5)), {-inf, inf}, {0.5, 1}},
      {KILN_ACTIVATION(leaky_relu(x, 0)), {0, inf}, {0, 1}},
      {KILN_ACTIVATION(elu(x)), {-1, inf}, {0, 1}},
      {KILN_ACTIVATION(selu(x)), {-1.7580993, inf}, {0, 1.050701}},
      {KILN_ACTIVATION(celu(x, 2)), {-2, inf}, {0, 1}},
      {KILN_ACTIVATION(gelu(x)), {0, inf}, {0, 1}},
      {KILN_ACTIVATION(gelu(x, {.approximate = GeluApproximation::tanh})), {0, inf}, {0, 1}},
      {KILN_ACTIVATION(silu(x)), {0, inf}, {0, 1}},
      {KILN_ACTIVATION(mish(x)), {0, inf}, {0, 1}},
      {KILN_ACTIVATION(sigmoid(x)), {0, 1}, {0, 0}},
      {KILN_ACTIVATION(log_sigmoid(x)), {-inf, 0}, {1, 0}},
      {KILN_ACTIVATION(hard_sigmoid(x)), {0, 1}, {0, 0}},
      {KILN_ACTIVATION(hard_swish(x)), {0, inf}, {0, 1}},
      {KILN_ACTIVATION(softplus(x, {.threshold = inf})), {0, inf}, {0, 1}},
      // Its slope falls only as 1 / x², so no finite f64 here reaches the limit.
      {KILN_ACTIVATION(softsign(x)), {-1, 1}, {0, 0}, {inf}},
  };
}

#undef KILN_ACTIVATION

TEST(ActivationTails, HugeAndInfiniteElementsGiveTheLimits) {
  for (const ActivationLimits& activation : all_activations()) {
    SCOPED_TRACE(activation.name);
    for (const DType dtype : {DType::f32, DType::f64}) {
      for (const std::int64_t n : {std::int64_t{1}, deferred_length}) {
        expect_near(activation.function(floats(repeated({-inf, inf}, n), {-1}, dtype)), repeated(activation.values, n),
                    1e-6);
        for (const double size : activation.sizes) {
          const auto x = floats(repeated({-size, size}, n), {-1}, dtype).require_grad();
          const auto slope = backward(sum(activation.function(x)), {.differentiable = true})[x];
          expect_near(slope, repeated(activation.slopes, n), 1e-6);
          if (slope.requires_grad()) expect_all(backward(sum(slope))[x], 0);
        }
        expect_all(activation.function(floats(repeated({not_a_number}, n), {-1}, dtype)), not_a_number);
      }
    }
  }
}

TEST(ActivationTails, SoftsignKeepsItsSmallDerivatives) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const double size : {1e4, dtype == DType::f32 ? 0x1p40 : 3e38}) {
      const auto x = floats({-size, size}, {2}, dtype).require_grad();
      const auto slope = backward(sum(softsign(x)), {.differentiable = true})[x];
      const double inverse = 1 / (1 + size);
      const double tolerance = 8 * (dtype == DType::f32 ? f32_epsilon : f64_epsilon);
      expect_near(slope, {inverse * inverse, inverse * inverse}, tolerance);
      expect_near(backward(sum(slope))[x], {2 * std::pow(inverse, 3), -2 * std::pow(inverse, 3)}, tolerance);
    }
  }
  const auto x = floats({-3e38, 3e38}).require_grad();
  const auto slope = backward(sum(softsign(x)), {.differentiable = true})[x];
  expect_all(slope, 0);
  expect_all(backward(sum(slope))[x], 0);
}

TEST(ActivationTails, SoftplusDoesNotOverflowInside) {
  for (const std::int64_t n : lengths) {
    for (const double threshold : {20.0, inf}) {
      const auto x = floats(repeated({-120, 0, 120}, n)).require_grad();
      const auto y = softplus(x, {.threshold = threshold});
      expect_near(y, repeated({0, std::log(2), 120}, n), 2 * f32_epsilon);
      expect_values(backward(sum(y))[x], repeated({0, 0.5, 1}, n));
    }
  }
}

TEST(ActivationTails, TinyResultsKeepTheirDigits) {
  const auto x = floats({-8});
  const double cubic = -8 - 0.044715 * 512;
  expect_near(gelu(x), {-4 * std::erfc(8 / std::sqrt(2))}, 1e-5);
  expect_near(gelu(x, {.approximate = GeluApproximation::tanh}), {-8 * std::exp(1.5957691216 * cubic)}, 1e-5);
  const auto far = floats({-64});
  for (const auto& result : {silu(far) / far, mish(far) / far, softplus(far), -log_sigmoid(-far), sigmoid(far)}) {
    expect_near(result, {std::exp(-64)}, 1e-6);
  }
  expect_exact_on_cpu(elu(floats({-0x1p-60})), {-0x1p-60}, 3);
}

TEST(ActivationCosts, EachIsOnePassForwardAndOneBack) {
  for (const ActivationLimits& activation : all_activations()) {
    SCOPED_TRACE(activation.name);
    const auto x = floats(uniform(deferred_length, 1)).require_grad();
    const Meter forward;
    const auto y = activation.function(x);
    y.eval();
    EXPECT_EQ(forward.elements(), deferred_length);
    const auto loss = sum(y);
    const Meter back;
    backward(loss)[x].eval();
    EXPECT_LT(back.elements(), 2 * deferred_length);
  }
}

TEST(ActivationArguments, QuantizedInputsGivePlainFloats) {
  const auto quantized = quantize(floats({-3, -1, 0.5, 2}), Scheme::int8_affine());
  for (const ActivationLimits& activation : all_activations()) {
    expect_identical(activation.function(quantized), activation.function(dequantize(quantized)));
  }
  expect_identical(glu(quantized), glu(dequantize(quantized)));
  expect_identical(prelu(quantized, ones({1})), dequantize(quantized));
}

TEST(ActivationArguments, BadOnesThrow) {
  const auto x = zeros({2, 3});
  EXPECT_ERROR(ShapeError, "prelu: weight [2] for input [2, 3]", prelu(x, zeros({2})));
  EXPECT_ERROR(ShapeError, "prelu: weight [1, 3]", prelu(x, floats({1, 2, 3}, {1, 3})));
  EXPECT_ERROR(ShapeError, "glu: axis -1 of [2, 3] has an odd size", glu(x));
  EXPECT_ERROR(IndexError, "glu", glu(x, 2));
  EXPECT_ERROR(ValueError, "celu: alpha is 0", celu(x, 0));
  EXPECT_ERROR(ValueError, "elu: alpha is inf", elu(x, inf));
  EXPECT_ERROR(ValueError, "leaky_relu: negative_slope is nan", leaky_relu(x, not_a_number));
  EXPECT_ERROR(ValueError, "softplus: beta is 0", softplus(x, {.beta = 0}));
  EXPECT_ERROR(ValueError, "softplus: threshold is nan", softplus(x, {.threshold = not_a_number}));
}

}  // namespace
}  // namespace kiln::test
