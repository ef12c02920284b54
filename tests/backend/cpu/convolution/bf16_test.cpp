// Convolution and its gradients on the bf16 dot product.
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backend/cpu/exact_data.h"
#include "backend/cpu/hard_data.h"
#include "core/context.h"
#include "kiln/arithmetic.h"
#include "kiln/autocast.h"
#include "kiln/convolution.h"
#include "kiln/pooling.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/with_bf16_dot.h"

namespace kiln::test {
namespace {

/// The gradients are computed outside the scope, and must remember it.
TestOperation under_autocast(const ConvOptions<2>& options) {
  return [options](const TestInputs& in) -> Tensor<dynamic> {
    const Autocast scope(DType::bf16);
    return conv2d(in[0], in[1], options);
  };
}

/// Layers whose output and gradients all take the dot product: across channels, along rows, and with a 1x1 kernel.
std::vector<SumOfProducts> paired_layers(double bound) {
  return {{under_autocast({.stride = 2, .padding = 1}), {{2, 19, 7, 9}, {21, 19, 3, 3}}, bound},
          {under_autocast({.padding = 1}), {{1, 5, 3, 32}, {7, 5, 3, 3}}, bound},
          {under_autocast({}), {{2, 35, 3, 5}, {33, 35, 1, 1}}, bound}};
}

TEST(Bf16Convolution, IsExactOnSmallWholeNumbers) {
  const WithBf16Dot dot;
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Choices pick(seed);
    const ConvOptions<2> options = {.stride = {pick({1, 2}), pick({1, 1, 2, 3})},
                                    .padding = {pick({0, 1}), pick({0, 1, 2})},
                                    .dilation = {pick({1, 2}), pick({1, 1, 2})},
                                    .groups = pick({1, 1, 2})};
    const Shape weight = {options.groups * pick({9, 19, 34}), pick({3, 8, 17, 35}), pick({1, 2, 3}), pick({1, 3})};
    const Shape x = {pick({1, 2}), options.groups * weight[1], pick({5, 6}), pick({5, 8, 32})};
    expect_same_as_reference(under_autocast(options), {x, weight});
  }
  expect_same_as_reference(under_autocast({.stride = 2, .padding = 1}), {{2, 37, 41, 45}, {17, 37, 3, 3}});
}

TEST(Bf16Convolution, RoundsBothOperandsAndSumsInF32) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU need not round";
  const WithBf16Dot dot;
  for (const SumOfProducts& layer : paired_layers(0)) {
    const std::vector<Values> data = layer.plain_data(-1);
    std::vector<Values> rounded;
    std::vector<Values> absolute;
    for (const Values& values : data) {
      rounded.push_back(floats(values).to(DType::bf16).to_vector<double>());
      absolute.push_back(abs(floats(values)).to_vector<double>());
    }
    const std::vector<Values> exact = layer.run(layer.operation, data, DType::f64);
    const std::vector<Values> expected = layer.run(layer.operation, rounded, DType::f64);
    const std::vector<Values> sizes = layer.run(layer.operation, absolute, DType::f64);
    on_every_target([&] {
      const std::vector<Values> found = layer.run(layer.operation, data, DType::f32);
      for (std::size_t part = 0; part < found.size(); ++part) {
        // The first bound is that of a direct sum. The second is 2^-8 for each factor, in epsilons of f32.
        EXPECT_LE(SumOfProducts::largest_error(found[part], expected[part], sizes[part]), 24) << "array " << part;
        EXPECT_LE(SumOfProducts::largest_error(found[part], exact[part], sizes[part]), 0x1p16) << "array " << part;
      }
    });
  }
}

TEST(Bf16Convolution, TakesATermWithAFactorOfZeroAsZero) {
  const WithBf16Dot dot;
  for (const SumOfProducts& layer : paired_layers(0)) {
    for (std::size_t part = 0; part < 3; ++part) {
      std::vector<Values> data = layer.plain_data(0);
      for (std::size_t i = 0; i < 3; ++i) data[i] = whole_numbers(std::ssize(data[i]), i, 0, 1);
      for (std::size_t i = 8; i < data[part].size(); i += 149) data[part][i] = i % 3 == 0 ? not_a_number : inf;
      layer.expect_accurate(data);
    }
  }
}

TEST(Bf16Convolution, IsTakenForBf16Operands) {
  const WithBf16Dot dot;
  // The instruction flushes subnormals, which shows that it ran.
  const Tensor<dynamic> x = floats(repeated({0x1p-130}, 32 * 9), {1, 32, 3, 3}, DType::bf16);
  const Tensor<dynamic> weight = floats(repeated({0x1p100}, 32 * 32 * 4), {32, 32, 2, 2}, DType::bf16);
  if (on_cpu()) expect_all(conv2d(x, weight), 0);
  expect_all(conv2d(x, weight.to(DType::f32)), 0x1p-23);
  expect_same_as_reference([](const TestInputs& in) { return conv2d(in[0], in[1], {.stride = 2}); },
                           {{1, 19, 5, 5}, {18, 19, 2, 2}}, DType::bf16);
}

TEST(Bf16Convolution, ChangesNothingWithoutAutocast) {
  const TestInputs inputs = {floats(uniform(19 * 63, 0), {1, 19, 7, 9}), floats(uniform(21 * 171, 1), {21, 19, 3, 3})};
  const TestOperation convolve = [](const TestInputs& in) { return conv2d(in[0], in[1], {.stride = 2}); };
  const std::vector<Values> expected = result_and_gradients(convolve, inputs);
  const WithBf16Dot dot;
  EXPECT_TRUE(result_and_gradients(convolve, inputs) == expected);
}

TEST(Bf16Convolution, LeavesAveragePoolingExact) {
  const TestInputs inputs = {floats(uniform(20 * 30 * 30, 0), {1, 20, 30, 30})};
  const TestOperation pool = [](const TestInputs& in) { return avg_pool2d(in[0], 5, {.stride = 2, .padding = 1}); };
  for (const bool by_reference : {false, true}) {
    std::optional<detail::ReferenceOnly> reference_only;
    if (by_reference) reference_only.emplace();
    const std::vector<Values> expected = result_and_gradients(pool, inputs);
    const WithBf16Dot dot;
    const Autocast scope(DType::bf16);
    EXPECT_TRUE(result_and_gradients(pool, inputs) == expected);
  }
}

}  // namespace
}  // namespace kiln::test
