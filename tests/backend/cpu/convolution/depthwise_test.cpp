// Depthwise convolution, with vectors across the channels or along the rows, against its reference implementation.
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "backend/cpu/exact_data.h"
#include "backend/cpu/hard_data.h"
#include "kiln/activations.h"
#include "kiln/convolution.h"
#include "kiln/pooling.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

TEST(Depthwise, ConvolvesAnyGeometry) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Choices pick(seed);
    const std::int64_t channels = pick({13, 16, 29});
    const ConvOptions<3> options = {.stride = {pick({1, 2}), pick({1, 1, 2, 3}), pick({1, 1, 2, 2, 3})},
                                    .padding = {pick({0, 0, 0, 1}), pick({0, 1, 3}), pick({0, 1, 1, 2})},
                                    .dilation = {1, pick({1, 1, 2}), pick({1, 1, 1, 2, 6})},
                                    .groups = channels};
    const Shape weight = {channels, 1, pick({1, 1, 1, 2}), pick({1, 2, 3, 3}), pick({1, 2, 3, 3, 5})};
    Shape x = {pick({1, 2, 3}), channels, pick({0, 0, 0, 2}), pick({0, 1, 4}), pick({0, 2, 15, 34})};
    for (int axis = 0; axis < 3; ++axis) x[2 + axis] += (weight[2 + axis] - 1) * options.dilation[axis] + 1;
    expect_same_as_reference([&](const TestInputs& in) { return relu(conv3d(in[0], in[1], in[2], options)); },
                             {x, weight, {channels}});
  }
}

TEST(Depthwise, ConvolvesWhatDoesNotFitInCache) {
  const auto convolve = [](const Shape& x, std::int64_t rows, std::int64_t columns, std::int64_t stride) {
    SCOPED_TRACE(to_string(x));
    const ConvOptions<2> options = {.stride = stride, .padding = {rows / 2, columns / 2}, .groups = x[1]};
    expect_same_as_reference([&](const TestInputs& in) { return conv2d(in[0], in[1], in[2], options); },
                             {x, {x[1], 1, rows, columns}, {x[1]}});
  };
  convolve({2, 14, 70, 45}, 3, 3, 1);
  convolve({1, 14, 71, 67}, 3, 3, 2);
  convolve({1, 14, 1, 5001}, 1, 4, 2);
  convolve({70, 14, 5, 7}, 3, 3, 1);
  convolve({1, 14, 12, 11}, 13, 13, 1);  // sums of more than 128 taps
}

// The weights are odd, since one with a zero takes another method.
TEST(Depthwise, ConvolvesSmallSquaresAlongRows) {
  const auto convolve = [](const Shape& x, std::int64_t side, std::int64_t stride, const Spatial<2>& padding) {
    SCOPED_TRACE(to_string(x) + ", side " + std::to_string(side) + ", stride " + std::to_string(stride));
    const ConvOptions<2> options = {.stride = stride, .padding = padding, .groups = x[1]};
    expect_same_as_reference([&](const TestInputs& in) { return relu(conv2d(in[0], in[1] * 2 + 1, in[2], options)); },
                             {x, {x[1], 1, side, side}, {x[1]}});
  };
  for (unsigned seed = 0; seed < 40; ++seed) {
    Choices pick(seed);
    const std::int64_t stride = pick({1, 2});
    const Shape x = {pick({1, 2}), pick({1, 3}), pick({6, 7, 9}) * stride + pick({0, 1}),
                     pick({4, 8, 16, 17, 35}) * stride + pick({0, 1})};
    convolve(x, stride == 1 ? 3 : pick({2, 3}), stride, {pick({0, 1, 3}), pick({0, 1, 1, 3})});
  }
  convolve({2, 3, 10, 38}, 2, 2, 0);   // whose transpose spreads each element over a square
  convolve({1, 2, 83, 130}, 3, 1, 1);  // several bands of rows
  convolve({1, 1, 17, 2500}, 3, 2, 1);
}

// In memory, the padding of a row is the end of the row before it and the start of the next.
TEST(Depthwise, KeepsNaNToTheWindowsThatSeeIt) {
  for (const std::int64_t stride : {1, 2}) {
    const TestOperation convolve = [&](const TestInputs& in) {
      return conv2d(in[0], in[1], {.stride = stride, .padding = 1, .groups = 2});
    };
    const SumOfProducts layer = {convolve, {{1, 2, 9, 33}, {2, 1, 3, 3}}, 24};
    std::vector<Values> data = layer.plain_data(-1);
    for (const std::size_t index : {2 * 33, 7 * 33 - 1, 9 * 33 - 1}) data[0][index] = not_a_number;
    layer.expect_accurate(data);
  }
}

TEST(Depthwise, GivesTheSameBitsOnAnyThreadCountAndInAnyBatch) {
  const auto input = [](const Shape& shape) { return floats(uniform(element_count(shape), shape[0]), shape); };
  const TestInputs inputs = {input({5, 30, 40, 37}), input({30, 1, 3, 3})};
  const TestOperation network = [](const TestInputs& in) {
    return avg_pool2d(conv2d(in[0], in[1], {.padding = 1, .groups = 30}), 2);
  };
  const auto on_threads = [&](int count) {
    const ThreadCount threads(count);
    return result_and_gradients(network, inputs);
  };
  EXPECT_TRUE(on_threads(1) == on_threads(2));
  EXPECT_TRUE(on_threads(1) == on_threads(13));
  if (on_cpu()) expect_identical(network(inputs).narrow(0, 3, 1), network({inputs[0].narrow(0, 3, 1), inputs[1]}));
}

}  // namespace
}  // namespace kiln::test
