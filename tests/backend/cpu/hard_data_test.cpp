// The kernels of convolution, pooling, resizing, rope and matmul on hard data. A direct sum of n terms may be off by
// n / 2 epsilons of their magnitudes, and its errors mostly grow with the root of n.
#include "backend/cpu/hard_data.h"

#include <gtest/gtest.h>

#include "kiln/arithmetic.h"
#include "kiln/convolution.h"
#include "kiln/creation.h"
#include "kiln/pooling.h"
#include "kiln/products.h"
#include "kiln/reduction.h"
#include "kiln/rope.h"
#include "kiln/vision.h"

namespace kiln::test {
namespace {

constexpr double direct_sum_bound = 24;

void convolve_hard_data(const Shape& x, const Shape& weight, const ConvOptions<2>& options) {
  SCOPED_TRACE(to_string(x) + " by " + to_string(weight));
  const TestOperation convolve = [&](const TestInputs& in) { return conv2d(in[0], in[1], options); };
  SumOfProducts{convolve, {x, weight}, direct_sum_bound}.expect_accurate_on_hard_data();
}

TEST(KernelsOnHardData, ConvolutionAcrossChannels) {
  convolve_hard_data({2, 5, 7, 9}, {19, 5, 3, 3}, {.padding = 1});
  convolve_hard_data({1, 12, 9, 11}, {14, 6, 3, 2}, {.stride = 2, .padding = 2, .dilation = {1, 3}, .groups = 2});
}

TEST(KernelsOnHardData, ConvolutionAlongRows) {
  convolve_hard_data({2, 3, 6, 19}, {3, 1, 3, 3}, {.padding = 1, .groups = 3});
  convolve_hard_data({1, 4, 7, 37}, {2, 4, 2, 5}, {.stride = 2, .padding = 1});
  convolve_hard_data({1, 2, 3, 32}, {7, 2, 3, 3}, {.padding = 1});
}

TEST(KernelsOnHardData, DepthwiseConvolution) {
  convolve_hard_data({2, 15, 5, 6}, {15, 1, 3, 3}, {.padding = 1, .groups = 15});
  convolve_hard_data({1, 16, 7, 9}, {16, 1, 5, 5}, {.stride = 2, .padding = 2, .groups = 16});
}

TEST(KernelsOnHardData, ConvolutionAsMatrixProducts) {
  convolve_hard_data({1, 17, 20, 21}, {17, 17, 1, 1}, {});
  convolve_hard_data({2, 2, 12, 16}, {9, 2, 4, 4}, {.stride = 4, .padding = 1});  // the gradient of the input
}

TEST(KernelsOnHardData, TransposedConvolution) {
  for (const int stride : {1, 2}) {
    const TestOperation transpose = [&](const TestInputs& in) {
      return conv_transpose2d(in[0], in[1], {.stride = stride, .padding = {0, 1}});
    };
    SumOfProducts{transpose, {{2, 6, 5, 7}, {6, 5, 3, 4}}, direct_sum_bound}.expect_accurate_on_hard_data();
  }
}

TEST(KernelsOnHardData, AveragePooling) {
  const TestOperation pools[] = {[](const TestInputs& in) {
                                   return avg_pool2d(in[0], 3, {.stride = 2, .padding = 1, .count_include_pad = false});
                                 },
                                 [](const TestInputs& in) { return avg_pool2d(in[0], {2, 8}); },
                                 [](const TestInputs& in) { return adaptive_avg_pool2d(in[0], {4, 7}); }};
  for (const TestOperation& pool : pools) SumOfProducts{pool, {{3, 10, 24}}, 8}.expect_accurate_on_hard_data();
}

TEST(KernelsOnHardData, MaxPooling) {
  for (const int stride : {1, 2, 3}) {
    const TestOperation pool = [&](const TestInputs& in) {
      return max_pool2d(in[0], 3, {.stride = stride, .padding = 1});
    };
    // A value is copied. Its gradient adds up those of some of the windows that hold it.
    const TestOperation window_sums = [&](const TestInputs& in) {
      return avg_pool2d(in[0], 3, {.stride = stride, .padding = 1, .divisor = 1});
    };
    for (const Shape& x : {Shape{2, 7, 37}, Shape{15, 5, 7}})
      SumOfProducts{pool, {x}, 4, window_sums}.expect_accurate_on_hard_data();
  }
}

/// Resizes images of `shape` to `height` by `width`.
SumOfProducts resizing(const Shape& shape, std::int64_t height, std::int64_t width, Interpolation mode,
                       bool antialias) {
  const auto resize = [=](const Tensor<dynamic>& x, std::int64_t rows, std::int64_t columns) -> Tensor<dynamic> {
    return interpolate(x, {.size = {rows, columns}, .mode = mode, .antialias = antialias});
  };
  // Each axis has a matrix of weights. At its ends, a cubic's weights of both signs meet in one pixel.
  const auto matrix = [&](std::int64_t from, std::int64_t to) {
    const Tensor<dynamic> pixels = eye(from, {.dtype = DType::f64}).reshape({1, 1, from, from});
    return abs(resize(pixels, from, to));
  };
  return {[=](const TestInputs& in) { return resize(in[0], height, width); },
          {shape},
          8,
          [down = matrix(shape[2], height), across = matrix(shape[3], width)](const TestInputs& in) {
            return matmul(down.transpose(), matmul(in[0], across));
          }};
}

TEST(KernelsOnHardData, Resizing) {
  for (const Interpolation mode : {Interpolation::linear, Interpolation::cubic}) {
    for (const bool antialias : {false, true})
      resizing({1, 2, 5, 21}, 15, 7, mode, antialias).expect_accurate_on_hard_data();
  }
}

TEST(KernelsOnHardData, ResizingAlongAndAcrossRows) {
  for (const Shape& shape : {Shape{1, 3, 41, 83}, Shape{2, 1, 9, 5}, Shape{1, 2, 7, 30}}) {
    const SumOfProducts cubic = resizing(shape, 13, 19, Interpolation::cubic, true);
    cubic.expect_accurate(cubic.plain_data(-1));
  }
}

// The angle is rounded, so both members of a pair count in full.
TEST(KernelsOnHardData, Rope) {
  for (const RopePairing pairing : {RopePairing::halves, RopePairing::interleaved}) {
    const TestOperation pairs = [&](const TestInputs& in) -> Tensor<dynamic> {
      const bool neighbours = pairing == RopePairing::interleaved;
      const Tensor<dynamic> members = in[0].reshape(neighbours ? Shape{-1, 2, 1} : Shape{-1, 2, 19});
      return (members + members.flip(1)).reshape(in[0].shape());
    };
    const TestOperation rotate = [&](const TestInputs& in) {
      return rope(in[0], {.offset = 1000, .pairing = pairing});
    };
    SumOfProducts{rotate, {{2, 9, 38}}, 4, pairs}.expect_accurate_on_hard_data();
  }
}

TEST(KernelsOnHardData, MatrixProducts) {
  // By scalars, by vectors along and across the matrix, and in blocks. The gradients take the transposed forms.
  const std::vector<Shape> operands[] = {
      {{40, 2, 3}, {40, 3, 5}}, {{3, 45}, {45, 37}}, {{37, 45}, {45, 2}}, {{13, 70}, {70, 35}}};
  for (const std::vector<Shape>& shapes : operands) {
    SCOPED_TRACE(to_string(shapes[0]) + " by " + to_string(shapes[1]));
    const TestOperation multiply = [](const TestInputs& in) -> Tensor<dynamic> {
      // The reference must not go through the kernels.
      if (in[0].dtype() == DType::f64) return sum(in[0].unsqueeze(-1) * in[1].unsqueeze(-3), -2);
      return matmul(in[0], in[1]);
    };
    SumOfProducts{multiply, shapes, direct_sum_bound}.expect_accurate_on_hard_data();
  }
}

}  // namespace
}  // namespace kiln::test
