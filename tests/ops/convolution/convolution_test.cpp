// What libtorch cannot show of the convolutions: costs, infinities, long sums and errors.
#include "kiln/convolution.h"

#include <gtest/gtest.h>

#include "core/context.h"
#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/quantization.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

TEST(Convolution, DoesNotFlipTheKernel) {
  const Tensor<dynamic> x = floats({1, 2, 3, 4}, {1, 1, 4});
  const Tensor<dynamic> weight = floats({1, 10}, {1, 1, 2});
  expect_tensor(conv1d(x, weight), {1, 1, 3}, {21, 32, 43});
  expect_tensor(conv1d(x, weight, {.same = true}), {1, 1, 4}, {21, 32, 43, 4});
  expect_tensor(conv_transpose1d(x, weight, {.stride = 3}), {1, 1, 11}, {1, 10, 0, 2, 20, 0, 3, 30, 0, 4, 40});
}

TEST(Convolution, OfNoChannelsIsItsBias) {
  const Tensor<1> bias = {1.0, 2.0};
  expect_tensor(conv2d(zeros({1, 0, 3, 4}), zeros({2, 0, 3, 3}), bias), {1, 2, 1, 2}, {1, 1, 2, 2});
  expect_type(conv2d(zeros({0, 3, 3, 4}), zeros({2, 3, 3, 3}), bias), DType::f32, {0, 2, 1, 2});
}

TEST(Convolution, PromotesAndTakesQuantizedWeights) {
  const Tensor<4> x = ones({1, 2, 3, 3}, {.dtype = DType::f16});
  expect_type(conv2d(x, ones({1, 2, 3, 3}, {.dtype = DType::f64})), DType::f64, {1, 1, 1, 1});
  expect_identical(conv2d(x, quantize(ones({1, 2, 3, 3}) * 127, Scheme::int8_symmetric())), full({1, 1, 1, 1}, 2286.0));
}

TEST(Convolution, RunsItsBiasAndActivationInOneKernel) {
  const Tensor<4> x = ones({2, 8, 20, 20}).eval();
  const Tensor<4> weight = ones({8, 8, 3, 3});
  const Tensor<1> bias = ones({8});
  const Meter meter;
  const Tensor<4> y = relu(conv2d(x, weight, bias, {.padding = 1}) + x).eval();
  EXPECT_EQ(meter.kernels(), on_cpu() ? 1 : 2);
  expect_values(y.slice(1, 7, 0, Range{0, 2}), {34, 50});
}

TEST(Convolution, SeesItsOperandsAsTheyWere) {
  const Tensor<4> x = ones({2, 8, 20, 20}).eval();
  const Tensor<4> weight = ones({8, 8, 3, 3});
  const Tensor<4> y = conv2d(x, weight);
  x.slice(0).fill(0);
  weight.fill(0);
  expect_all(y, 72);
}

// The last element is in no window of the first tap, but shares a vector with those that are.
TEST(Convolution, KeepsAnInfinityFromTapsThatDoNotSeeIt) {
  on_every_target([] {
    const Tensor<3> weight = ones({1, 1, 2}).require_grad();
    expect_values(backward(sum(conv1d(floats({1, 2, 3, inf}, {1, 1, 4}), weight)))[weight], {6, inf});
  });
}

TEST(Convolution, TakesATermWithAFactorOfZeroAsZero) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto row = [&](const Values& values) { return floats(values, {1, 1, -1}, dtype); };
    const auto check = [&] {
      expect_values(conv1d(row({1, 2, 3}), row({inf, 1, 1}), {.padding = 1}), {3, inf, inf});
      expect_values(conv1d(row({1, 2, not_a_number}), row({3, 0})), {3, 6});
      expect_values(conv1d(row({inf, inf, -inf, 0}), row({-1, -2})), {-inf, not_a_number, inf});
      expect_values(conv_transpose1d(row({1, 2}), row({-inf, 1, 3})), {-inf, -inf, 5, 6});
      expect_values(conv_transpose1d(row({inf, 2}), row({0, 1}), {.stride = 16}).narrow(2, 0, 2), {0, inf});
      const Tensor<dynamic> planes = floats({not_a_number, 2}, {1, 2, 1}, dtype).expand({1, 2, 100});
      expect_all(conv1d(planes, floats({0, 3}, {1, 2, 1}, dtype)), 6);
      const Tensor<dynamic> weight = row({1, 1, 1}).require_grad();
      const Tensor<dynamic> y = conv1d(row({1, 2, 3, not_a_number}), weight, {.padding = 1});
      expect_values(backward(y, row({inf, 1, 0, 0}))[weight], {1, inf, inf});
    };
    on_every_target(check);
    const detail::ReferenceOnly reference_only;
    check();
  }
}

TEST(Convolution, SumsAWeightsGradientOverMillionsOfOutputs) {
  for (const int channels : {1, 5}) {
    const Tensor<3> weight = ones({channels, 1, 1}).require_grad();
    on_every_target([&] {
      const Tensor<3> y = conv1d(full({4, 1, 1'000'000}, 0.1), weight, {.padding = 1});
      expect_near(backward(sum(y))[weight], repeated({400'000}, channels), 1e-5);
    });
  }
}

TEST(Convolution, NamesWhatDoesNotFit) {
  const Tensor<4> x = zeros({1, 4, 5, 5});
  const Tensor<4> weight = zeros({6, 4, 3, 3});
  EXPECT_ERROR(ShapeError, "conv2d: the input [1, 4, 5, 5] has 4 channels, but the weight [6, 4, 3, 3] with groups = 2",
               conv2d(x, weight, {.groups = 2}));
  EXPECT_ERROR(ShapeError, "does not divide into 4 groups", conv2d(x, weight, {.groups = 4}));
  EXPECT_ERROR(ValueError, "conv2d: groups is 0", conv2d(x, weight, {.groups = 0}));
  EXPECT_ERROR(ShapeError, "conv2d: weight [6, 4, 3, 3] and bias [4]", conv2d(x, weight, zeros({4})));
  EXPECT_ERROR(ShapeError, "conv2d: a kernel of [3, 3] with dilation [3, 3] does not fit in the input [1, 4, 5, 5]",
               conv2d(x, weight, {.dilation = 3}));
  EXPECT_ERROR(ValueError, "conv2d: stride [1, 0]", conv2d(x, weight, {.stride = {1, 0}}));
  EXPECT_ERROR(ValueError, "conv2d: padding [-1, -1]", conv2d(x, weight, {.padding = -1}));
  EXPECT_ERROR(ValueError, "conv2d: dilation [4611686018427387904,", conv2d(x, weight, {.dilation = 1LL << 62}));
  EXPECT_ERROR(ValueError, "with `same`", conv2d(x, weight, {.stride = 2, .same = true}));
  EXPECT_ERROR(ShapeError, "conv1d: the input [1, 4, 5, 5] must have 3 axes",
               conv1d(x.as<dynamic>(), zeros({1, 4, 1})));
  EXPECT_ERROR(ShapeError, "conv3d: the weight [6, 4, 3, 3] must have 5 axes", conv3d(x, weight.as<dynamic>()));
  EXPECT_ERROR(ShapeError, "conv_transpose2d: the input [1, 4, 5, 5] has 4 channels", conv_transpose2d(x, weight));
  EXPECT_ERROR(ValueError, "conv_transpose2d: output_padding [2, 2]",
               conv_transpose2d(x, zeros({4, 1, 3, 3}), {.stride = 2, .output_padding = 2}));
  EXPECT_ERROR(ShapeError, "leaves no result", conv_transpose2d(x, zeros({4, 1, 3, 3}), {.padding = 4}));
}

TEST(Convolution, SumsALongWindowAccurately) {
  expect_near(conv2d(full({1, 256, 16, 16}, 0.1), ones({1, 256, 16, 16})), {6553.6}, 2e-5);
}

// By phases this would be 10^10 multiplications, nearly all by padding.
TEST(Convolution, DifferentiatesAKernelAsWideAsItsInput) {
  const Tensor<4> x = ones({2, 1, 20, 3000}).require_grad();
  const Tensor<4> gradient = backward(sum(conv2d(x, ones({10, 1, 3, 3000}), Tensor<1>())))[x];
  expect_values(gradient.slice(1, 0, Range{0, 4}, 2999), {10, 20, 30, 30});
}

}  // namespace
}  // namespace kiln::test
