// Element-wise gradients over the whole range of each dtype, against their formulas in long double.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

using Exact = long double;

struct SlopeCase {
  const char* name;
  Tensor<dynamic> (*function)(const Tensor<dynamic>& x, const Tensor<dynamic>& c);
  /// The derivative by `x`, or NaN outside the domain.
  Exact (*slope)(Exact x, Exact c);
  /// The relative error that the formula's own steps may add, in units of the arithmetic's epsilon.
  double roundings = 16;
};

Exact logistic(Exact x) { return 1 / (1 + std::exp(-x)); }
Exact logistic_derivative(Exact x) { return logistic(x) * logistic(-x); }
Exact gaussian(Exact x) { return 2 * std::numbers::inv_sqrtpi_v<Exact> * std::exp(-x * x); }
Exact only_if(bool is_defined, Exact slope) { return is_defined ? slope : not_a_number; }

Exact mish_slope(Exact x) {
  const Exact soft = x > 1000 ? x : std::log1p(std::exp(x));
  return std::tanh(soft) + x * 4 * logistic_derivative(2 * soft) * logistic(x);
}

Exact tanh_gelu_slope(Exact x) {
  const Exact first = std::numbers::sqrt2_v<Exact> * 2 * std::numbers::inv_sqrtpi_v<Exact>;
  const Exact inner = first * (x + 0.044715L * x * x * x);
  return logistic(inner) + x * logistic_derivative(inner) * first * (1 + 3 * 0.044715L * x * x);
}

#define KILN_SLOPE(call, ...)                                                                        \
  SlopeCase {                                                                                        \
    #call, [](const Tensor<dynamic>& x, [[maybe_unused]] const Tensor<dynamic>& c) { return call; }, \
        []([[maybe_unused]] Exact x, [[maybe_unused]] Exact c) -> Exact { return __VA_ARGS__; }      \
  }

std::vector<SlopeCase> unary_slopes() {
  constexpr Exact root2 = std::numbers::sqrt2_v<Exact>;
  SlopeCase tanh_gelu = KILN_SLOPE(gelu(x, {.approximate = GeluApproximation::tanh}), tanh_gelu_slope(x));
  // Just before its gate rounds to 1, that rounding is multiplied by up to 85.
  tanh_gelu.roundings = 64;
  return {
      KILN_SLOPE(square(x), 2 * x),
      KILN_SLOPE(sqrt(x), 0.5 / std::sqrt(x)),
      KILN_SLOPE(rsqrt(x), -0.5 / x / std::sqrt(x)),
      KILN_SLOPE(reciprocal(x), -1 / x / x),
      KILN_SLOPE(pow(x, 3), 3 * x * x),
      KILN_SLOPE(pow(x, -2.5), -2.5 * std::pow(x, -3.5L)),
      KILN_SLOPE(pow(3, x), std::pow(3.0L, x) * std::log(3.0L)),
      KILN_SLOPE(exp(x), std::exp(x)),
      KILN_SLOPE(expm1(x), std::exp(x)),
      KILN_SLOPE(log(x), only_if(x > 0, 1 / x)),
      KILN_SLOPE(log1p(x), only_if(x > -1, 1 / (1 + x))),
      KILN_SLOPE(log10(x), only_if(x > 0, 1 / x / std::numbers::ln10_v<Exact>)),
      KILN_SLOPE(log2(x), only_if(x > 0, 1 / x / std::numbers::ln2_v<Exact>)),
      KILN_SLOPE(erf(x), gaussian(x)),
      KILN_SLOPE(erfc(x), -gaussian(x)),
      KILN_SLOPE(sin(x), std::cos(x)),
      KILN_SLOPE(cos(x), -std::sin(x)),
      KILN_SLOPE(tan(x), 1 / std::cos(x) / std::cos(x)),
      KILN_SLOPE(asin(x), 1 / std::sqrt((1 - x) * (1 + x))),
      KILN_SLOPE(acos(x), -1 / std::sqrt((1 - x) * (1 + x))),
      KILN_SLOPE(atan(x), 1 / (1 + x * x)),
      KILN_SLOPE(sinh(x), std::cosh(x)),
      KILN_SLOPE(cosh(x), std::sinh(x)),
      KILN_SLOPE(tanh(x), 4 * logistic_derivative(2 * x)),
      KILN_SLOPE(asinh(x), 1 / std::sqrt(x * x + 1)),
      KILN_SLOPE(acosh(x), only_if(x > 1, 1 / std::sqrt((x - 1) * (x + 1)))),
      KILN_SLOPE(atanh(x), only_if(std::abs(x) < 1, 1 / ((1 - x) * (1 + x)))),
      KILN_SLOPE(sigmoid(x), logistic_derivative(x)),
      KILN_SLOPE(log_sigmoid(x), logistic(-x)),
      KILN_SLOPE(silu(x), logistic(x) + x * logistic_derivative(x)),
      KILN_SLOPE(softplus(x, {.threshold = inf}), logistic(x)),
      KILN_SLOPE(softsign(x), 1 / (1 + std::abs(x)) / (1 + std::abs(x))),
      KILN_SLOPE(elu(x, 2), x > 0 ? 1 : 2 * std::exp(x)),
      KILN_SLOPE(celu(x, 2), x > 0 ? 1 : std::exp(x / 2)),
      KILN_SLOPE(leaky_relu(x, 0.25), x > 0 ? 1 : 0.25),
      KILN_SLOPE(mish(x), mish_slope(x)),
      KILN_SLOPE(gelu(x), std::erfc(-x / root2) / 2 + x * gaussian(x / root2) / (2 * root2)),
      tanh_gelu,
      KILN_SLOPE(lerp(x, c, 1 - 0x1p-30), 0x1p-30),
  };
}

std::vector<SlopeCase> binary_slopes() {
  return {
      KILN_SLOPE(x * c, c),
      KILN_SLOPE(x / c, 1 / c),
      KILN_SLOPE(c / x, -c / x / x),
      KILN_SLOPE(pow(x, c), only_if(x > 0 && std::abs(c) < 100, c * std::pow(x, c - 1))),
      KILN_SLOPE(pow(c, x), only_if(c > 0, std::pow(c, x) * std::log(c))),
      KILN_SLOPE(hypot(x, c), x / std::sqrt(x * x + c * c)),
      KILN_SLOPE(hypot(c, x), x / std::sqrt(x * x + c * c)),
      KILN_SLOPE(atan2(x, c), c / (x * x + c * c)),
      KILN_SLOPE(atan2(c, x), -c / (x * x + c * c)),
  };
}

#undef KILN_SLOPE

struct FloatRange {
  /// The spacing of the numbers from 1 to 2.
  double epsilon;
  double smallest;
  double largest;
};

FloatRange float_range(DType dtype) {
  if (dtype == DType::f16) return {0x1p-10, 0x1p-24, 65504};
  if (dtype == DType::bf16) return {0x1p-7, 0x1p-133, 0x1.FEp127};
  if (dtype == DType::f32) return {0x1p-23, 0x1p-149, 0x1.FFFFFEp127};
  return {0x1p-52, 0x1p-1074, 0x1.FFFFFFFFFFFFFp1023};
}

/// Both ends of the range, `count` magnitudes spread between them, and as many where the functions bend and level off.
Values sample_points(DType dtype, int count) {
  const FloatRange range = float_range(dtype);
  Values points = {range.smallest, range.largest, -range.largest, 9, 20, 40};
  for (const double exponent : uniform(count, 1, std::log2(range.smallest), std::log2(range.largest)))
    points.push_back(std::exp2(exponent) * (points.size() % 3 == 0 ? -1 : 1));
  for (const double exponent : uniform(count, 2, -3, 7))
    points.push_back(std::exp2(exponent) * (points.size() % 2 == 0 ? -1 : 1));
  return points;
}

/// A gradient may be off by its last rounding, by a few roundings in the dtype of arithmetic, and by what a few such
/// roundings of `x` do to it. The last matters only next to a zero of the slope and in exponential tails.
void expect_slopes(const SlopeCase& each, const Tensor<dynamic>& inputs, const Tensor<dynamic>& others, double weight) {
  const FloatRange stored = float_range(inputs.dtype());
  const FloatRange computed = float_range(inputs.dtype() == DType::f64 ? DType::f64 : DType::f32);
  const auto leaf = inputs.require_grad();
  const Values actual = backward(each.function(leaf, others), full_like(inputs, weight))[leaf].to_vector<double>();
  const Values xs = inputs.to_vector<double>();
  const Values cs = others.to_vector<double>();
  int compared = 0;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const Exact slope = each.slope(xs[i], cs[i]);
    const Exact expected = weight * slope;
    if (!(std::abs(expected) < stored.largest / 2 && std::abs(slope) < computed.largest / 128)) continue;
    const Exact moved = weight * each.slope(xs[i] * (1 - 4.0L * computed.epsilon), cs[i]);
    const Exact tolerance = std::abs(expected) * (stored.epsilon / 2 + each.roundings * computed.epsilon) +
                            stored.smallest + std::abs(moved - expected) +
                            128 * computed.smallest * std::max(weight, 1.0);
    ++compared;
    if (std::abs(actual[i] - expected) <= tolerance) continue;
    ADD_FAILURE() << each.name << " in " << to_string(inputs.dtype()) << " at x = " << xs[i] << ", c = " << cs[i]
                  << ", times " << weight << ": " << actual[i] << ", not " << expected;
    return;
  }
  EXPECT_GT(compared, 20) << each.name;
}

/// Large and small gradients of the result, as loss scaling makes them, bring back what over- or underflows in f16.
Values result_gradients(DType dtype) { return dtype == DType::f16 ? Values{1, 0x1p-14, 0x1p12} : Values{1}; }

TEST(GradientAccuracy, OfFunctionsOfOneOperand) {
  if (!on_cpu()) GTEST_SKIP() << "the tolerances are those of the CPU's functions";
  for (const DType dtype : float_dtypes) {
    const auto x = floats(sample_points(dtype, 200), {-1}, dtype);
    for (const SlopeCase& each : unary_slopes()) {
      for (const double weight : result_gradients(dtype)) expect_slopes(each, x, ones_like(x), weight);
    }
  }
}

TEST(GradientAccuracy, OfFunctionsOfTwoOperandsOfAnyDtypes) {
  if (!on_cpu()) GTEST_SKIP() << "the tolerances are those of the CPU's functions";
  for (const DType dtype : float_dtypes) {
    for (const DType other : {dtype, dtype == DType::f64 ? DType::f32 : DType::f16}) {
      const auto points = floats(sample_points(dtype, 20), {-1, 1}, dtype);
      const auto x = tile(points, {1, points.size()}).flatten();
      const auto c = tile(floats(sample_points(other, 20), {-1}, other), {points.size()});
      for (const SlopeCase& each : binary_slopes()) {
        for (const double weight : result_gradients(dtype)) expect_slopes(each, x, c, weight);
      }
    }
  }
}

TEST(GradientAccuracy, SigmoidAndTanhHaveHigherDerivativesAtZero) {
  const auto x = floats({0}).require_grad();
  auto derivative = tanh(x) + sigmoid(x);
  for (const double expected : {1.25, 0.0, -2.125}) {
    derivative = backward(derivative, {.differentiable = true})[x];
    expect_values(derivative, {expected});
  }
}

TEST(GradientAccuracy, AnF16SigmoidThatHasRoundedToOneStillHasASlope) {
  const auto x = floats({9}, {1}, DType::f16).require_grad();
  expect_identical(backward(sigmoid(x))[x], floats({1.234e-4}, {1}, DType::f16));
}

}  // namespace
}  // namespace kiln::test
