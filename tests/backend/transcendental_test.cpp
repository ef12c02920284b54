// The error of the vectorized f32 functions over their whole range, on every target.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// Every 4099th bit pattern, which is about two thousand for each exponent, and the special values.
std::vector<float> across_all_floats() {
  std::vector<float> inputs = {0.0F, -0.0F, 1.0F, INFINITY, -INFINITY, 88.72283F, 88.72284F, -103.9F, 0x1p-149F};
  for (std::uint64_t bits = 0; bits >> 32 == 0; bits += 4099) {
    inputs.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  }
  return inputs;
}

/// In units of the last place of `exact` as an f32. Zeros, infinities and NaN must be right.
double error_in_ulps(float result, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact)) return std::isnan(result) ? 0 : inf;
  if (std::isinf(rounded) || exact == 0)
    return result == rounded && std::signbit(result) == std::signbit(rounded) ? 0 : inf;
  if (!std::isfinite(result)) return inf;
  return std::abs(result - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

void expect_within_ulps(double bound, Tensor<1> (*function)(const Tensor<1>&), double (*exact)(double)) {
  const std::vector<float> inputs = across_all_floats();
  const Tensor<1> x = to_tensor(inputs);
  on_every_target([&] {
    const Buffer<const float> results = function(x).buffer<const float>();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const double error = error_in_ulps(results[i], exact(inputs[i]));
      if (error > bound) FAIL() << error << " ULP at " << std::hexfloat << inputs[i] << ", which gave " << results[i];
    }
  });
}

TEST(Transcendental, ExpIsWithinOneUlp) {
  expect_within_ulps(1, [](const Tensor<1>& x) { return exp(x); }, [](double x) { return std::exp(x); });
}

TEST(Transcendental, LogIsWithinOneUlp) {
  expect_within_ulps(1, [](const Tensor<1>& x) { return log(x); }, [](double x) { return std::log(x); });
}

TEST(Transcendental, TanhIsWithinThreeUlps) {
  expect_within_ulps(3, [](const Tensor<1>& x) { return tanh(x); }, [](double x) { return std::tanh(x); });
}

TEST(Transcendental, DoublesComeFromTheCLibrary) {
  const Values inputs = uniform(deferred_length, 1, 0.01, 20);
  Values expected;
  for (const double x : inputs) expected.push_back(std::exp(x) + std::log(x) * std::tanh(x) - std::pow(x, 1.7));
  on_every_target([&] {
    const Tensor<dynamic> x = floats(inputs, {-1}, DType::f64);
    expect_values(exp(x) + log(x) * tanh(x) - pow(x, 1.7), expected);
  });
}

}  // namespace
}  // namespace kiln::test
