// No bit of a convolution or a pooling depends on the layout of its input, or on whether its filters were kept packed.
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "backend/cpu/exact_data.h"
#include "core/memory/packing_cache.h"
#include "kiln/convolution.h"
#include "kiln/pooling.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

Tensor<dynamic> seeded_floats(const Shape& shape) { return floats(uniform(element_count(shape), shape[0]), shape); }

/// The same values, in memory that is [batch, height, width, channels].
Tensor<dynamic> with_channels_last(const Tensor<dynamic>& x) {
  const Tensor<dynamic> moved = x.permute({0, 2, 3, 1});
  return floats(moved.to_vector<double>(), moved.shape(), x.dtype()).permute({0, 3, 1, 2});
}

struct TestLayer {
  Shape input;
  Shape weight;
  ConvOptions<2> options;
};

/// One layer for each method.
std::vector<TestLayer> layers_of_every_method() {
  return {{{2, 70, 9, 8}, {67, 70, 3, 3}, {.padding = 1}},
          {{2, 21, 11, 19}, {35, 21, 3, 3}, {.stride = 2, .padding = 1}},
          {{2, 3, 5, 64}, {40, 3, 5, 5}, {.stride = 2, .padding = 2}},
          {{2, 6, 7, 20}, {4, 3, 3, 3}, {.groups = 2}},
          {{2, 29, 7, 9}, {29, 1, 3, 3}, {.stride = {1, 2}, .padding = 1, .groups = 29}},
          {{2, 16, 6, 19}, {16, 1, 3, 3}, {.padding = 1, .groups = 16}},
          {{1, 3, 9, 35}, {3, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 3}},
          {{3, 50, 3, 5}, {60, 50, 1, 1}, {}},
          {{2, 600, 20, 21}, {18, 600, 1, 1}, {}},
          {{1, 20, 23, 21}, {70, 20, 1, 1}, {}}};
}

TEST(ConvolutionOperands, GiveTheSameBitsWithChannelsLast) {
  for (const TestLayer& layer : layers_of_every_method()) {
    SCOPED_TRACE(to_string(layer.weight));
    const Tensor<dynamic> x = seeded_floats(layer.input);
    const Tensor<dynamic> weight = seeded_floats(layer.weight);
    const TestOperation convolve = [&](const TestInputs& in) { return conv2d(in[0], in[1], layer.options); };
    const ConvTransposeOptions<2> reverse = {.stride = layer.options.stride, .groups = layer.options.groups};
    const Tensor<dynamic> y = convolve({x, weight});
    on_every_target([&] {
      EXPECT_TRUE(result_and_gradients(convolve, {with_channels_last(x), weight}) ==
                  result_and_gradients(convolve, {x, weight}));
      expect_identical(conv_transpose2d(with_channels_last(y), weight, reverse), conv_transpose2d(y, weight, reverse));
    });
  }
}

TEST(ConvolutionOperands, PoolToTheSameBitsWithChannelsLast) {
  const TestOperation pools[] = {[](const TestInputs& in) { return max_pool2d(in[0], 3, {.stride = 2, .padding = 1}); },
                                 [](const TestInputs& in) { return adaptive_max_pool2d(in[0], 1); },
                                 [](const TestInputs& in) { return avg_pool2d(in[0], 2); },
                                 [](const TestInputs& in) { return avg_pool2d(in[0], 3, {.stride = 2, .padding = 1}); },
                                 [](const TestInputs& in) { return adaptive_avg_pool2d(in[0], 1); }};
  for (const Shape& shape : {Shape{2, 3, 9, 21}, Shape{1, 30, 18, 21}, Shape{3, 30, 7, 6}}) {
    const Tensor<dynamic> x = seeded_floats(shape);
    for (const TestOperation& pool : pools) {
      SCOPED_TRACE(to_string(shape) + ", pool " + std::to_string(&pool - pools));
      on_every_target(
          [&] { EXPECT_TRUE(result_and_gradients(pool, {with_channels_last(x)}) == result_and_gradients(pool, {x})); });
    }
  }
}

TEST(ConvolutionOperands, AreReadInPlaceWithChannelsLast) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU copies the input";
  const Tensor<dynamic> x = with_channels_last(seeded_floats({2, 16, 20, 20}));
  const Tensor<dynamic> weight = seeded_floats({8, 16, 3, 3});
  const Meter meter;
  conv2d(x, weight).eval();
  max_pool2d(x, 2).eval();
  EXPECT_EQ(meter.kernels(), 2);
}

// One weight is packed in several ways at once, and is then written.
TEST(ConvolutionOperands, GiveTheSameBitsWithKeptFilters) {
  const Tensor<dynamic> x = seeded_floats({1, 64, 8, 8});
  const Tensor<dynamic> weight = seeded_floats({64, 64, 3, 3});
  const auto results = [&](const Tensor<dynamic>& w) {
    return std::vector<Values>{conv2d(x, w, {.padding = 1}).to_vector<double>(),
                               conv2d(x, w, {.stride = 2}).to_vector<double>(),
                               conv_transpose2d(x, w, {.padding = 1}).to_vector<double>(),
                               conv_transpose2d(x, w, {.stride = {1, 2}}).to_vector<double>(),
                               conv_transpose2d(x, w, {.stride = {2, 1}}).to_vector<double>()};
  };
  for (int round = 0; round < 2; ++round) {
    const std::vector<Values> expected = results(floats(weight.to_vector<double>(), weight.shape()));
    const std::size_t before = detail::packed_bytes();
    for (int call = 0; call < 5; ++call) EXPECT_TRUE(results(weight) == expected);
    EXPECT_EQ(detail::packed_bytes() > before, on_cpu());
    weight.slice(3).fill(0.25 + round);
  }
}

}  // namespace
}  // namespace kiln::test
