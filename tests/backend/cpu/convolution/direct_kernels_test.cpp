// The direct convolution kernels against their reference implementation, over random geometries.
#include <gtest/gtest.h>

#include <cstdint>
#include <string>

#include "backend/cpu/exact_data.h"
#include "core/context.h"
#include "kiln/activations.h"
#include "kiln/convolution.h"
#include "kiln/pooling.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/reference.h"

namespace kiln::test {
namespace {

TEST(DirectKernels, ConvolveAnyGeometry) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Choices pick(seed);
    const std::int64_t groups = pick({1, 1, 1, 2, 5});
    const std::int64_t inputs = groups == 1 ? pick({1, 3, 4, 5, 18}) : pick({1, 1, 2, 6});
    const std::int64_t outputs = groups == 1 ? pick({1, 4, 5, 33, 70}) : pick({1, 1, 2, 7});
    const ConvOptions<3> options = {.stride = {pick({1, 2}), pick({1, 1, 2, 3}), pick({1, 1, 2, 2, 3, 5})},
                                    .padding = {pick({0, 0, 0, 1}), pick({0, 1, 3}), pick({0, 0, 1, 2})},
                                    .dilation = {1, pick({1, 1, 2}), pick({1, 1, 2, 6})},
                                    .groups = groups};
    Shape weight = {groups * outputs, inputs, pick({1, 1, 1, 2}), pick({1, 2, 3}), pick({1, 1, 3, 4})};
    Shape x = {pick({1, 2, 3}), groups * inputs, pick({0, 0, 0, 2}), pick({0, 1, 4}), pick({0, 0, 2, 15, 34})};
    for (int axis = 0; axis < 3; ++axis) x[2 + axis] += (weight[2 + axis] - 1) * options.dilation[axis] + 1;
    expect_same_as_reference([&](const TestInputs& in) { return relu(conv3d(in[0], in[1], in[2], options)); },
                             {x, weight, {weight[0]}}, seed % 4 == 0 ? DType::f64 : DType::f32);
  }
}

// Each of these is split into several blocks: of the image, of the input channels, of the weight or of the outputs.
TEST(DirectKernels, ConvolveWhatDoesNotFitInCache) {
  const auto convolve = [](const Shape& x, const Shape& weight, const ConvOptions<2>& options) {
    SCOPED_TRACE(to_string(x) + " by " + to_string(weight));
    expect_same_as_reference([&](const TestInputs& in) { return conv2d(in[0], in[1], in[2], options); },
                             {x, weight, {weight[0]}});
  };
  convolve({2, 70, 5, 4}, {135, 70, 3, 3}, {.padding = 1});
  convolve({3, 5, 41, 37}, {9, 5, 3, 3}, {.padding = 1});
  convolve({1, 2, 1, 9001}, {6, 2, 1, 3}, {.stride = {1, 2}, .dilation = {1, 700}});
  convolve({2, 3, 70, 67}, {3, 1, 3, 3}, {.padding = 1, .groups = 3});
  convolve({2, 300, 7, 7}, {300, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 300});
  convolve({2, 150, 6, 9}, {2, 150, 3, 3}, {});
  convolve({3, 14, 11, 13}, {22, 7, 1, 1}, {.groups = 2});
  convolve({2, 18, 3, 141}, {5, 18, 3, 3}, {.stride = 2, .padding = 1});
  convolve({2, 40, 3, 7}, {40, 1, 3, 3}, {.padding = 1, .groups = 40});
  convolve({90, 6, 1, 1}, {20, 6, 1, 1}, {});
}

TEST(DirectKernels, ConvolveInTranspose) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Choices pick(seed);
    const int stride = pick({1, 2, 3, 4});
    const ConvTransposeOptions<2> options = {.stride = {pick({1, 2}), stride},
                                             .padding = {pick({0, 1}), pick({0, 2})},
                                             .output_padding = {0, pick({0, stride - 1})},
                                             .dilation = {pick({1, 2}), pick({1, 2, 3})},
                                             .groups = pick({1, 2})};
    const Shape weight = {6, pick({1, 3, 19}), pick({1, 3}), pick({1, 2, 4})};
    expect_same_as_reference([&](const TestInputs& in) { return conv_transpose2d(in[0], in[1], in[2], options); },
                             {{2, 6, 5, pick({6, 19})}, weight, {weight[1] * options.groups}});
  }
}

// The rows are whole vectors, or nearly, and the sums are short.
TEST(DirectKernels, ConvolveManyChannelsAlongRows) {
  for (const int stride : {1, 2, 3}) {
    const TestOperation convolve = [&](const TestInputs& in) {
      return relu(conv2d(in[0], in[1], in[2], {.stride = stride, .padding = 1}));
    };
    expect_same_as_reference(convolve, {{2, 3, 5, 47 * stride}, {23, 3, 3, 3}, {23}});
  }
}

TEST(DirectKernels, ConvolveLongPlanesAsMatrixProducts) {
  expect_same_as_reference([](const TestInputs& in) { return conv2d(in[0], in[1] * 2 + 1, {.groups = 2}); },
                           {{2, 34, 21, 25}, {38, 17, 1, 1}});
}

TEST(DirectKernels, GiveTheSameBitsOnAnyThreadCount) {
  const auto input = [](const Shape& shape) { return floats(uniform(element_count(shape), shape[0]), shape); };
  const TestInputs inputs = {input({3, 24, 40, 37}), input({72, 24, 3, 3}), input({72, 1, 3, 3})};
  const TestOperation network = [](const TestInputs& in) {
    const Tensor<dynamic> features = conv2d(in[0], in[1], {.padding = 1});
    return max_pool2d(conv2d(features, in[2], {.stride = 2, .groups = 72}), 3, {.stride = 2});
  };
  const auto on_threads = [&](int count) {
    const ThreadCount threads(count);
    return result_and_gradients(network, inputs);
  };
  EXPECT_TRUE(on_threads(1) == on_threads(2));
  EXPECT_TRUE(on_threads(1) == on_threads(13));
}

}  // namespace
}  // namespace kiln::test
