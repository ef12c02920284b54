// What libtorch cannot show of pooling: ties, extreme sizes, costs and errors.
#include "kiln/pooling.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <tuple>

#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/checkpoint.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/nn/pooling.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

// f32 takes the optional kernel, and f64 the reference implementation.
TEST(Pooling, ChoosesTheFirstLargestOrNaNAndNeverThePadding) {
  on_every_target([] {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const Tensor<dynamic> x = floats({-inf, -inf, 7, 2, 7, not_a_number, 9, not_a_number}, {1, 8}, dtype);
      const auto [values, indices] = max_pool1d_with_indices(x, 3, {.padding = 1});
      expect_values(values, {-inf, 7, not_a_number});
      expect_values(indices, {0, 2, 5});
    }
  });
}

// f32 is pooled a layer at a time, and f64 by the reference implementation.
TEST(Pooling, ChoosesTheFirstLargestOrNaNOfAVolume) {
  const auto expect_as_reference = [](const Shape& shape, const auto& pool) {
    Values values = whole_numbers(shape[0] * shape[1] * shape[2] * shape[3], 1, -2, 1);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = i % 37 == 5 ? not_a_number : values[i] > 0 ? -inf : values[i];
    const Tensor<dynamic> x = floats(values, shape).require_grad();
    const Tensor<dynamic> wide = floats(values, shape, DType::f64).require_grad();
    const auto result = pool(x);
    const auto expected = pool(wide);
    expect_identical(result.values.to(DType::f64), expected.values);
    expect_identical(result.indices, expected.indices);
    const Tensor<dynamic> weights = counting(result.values.shape());
    expect_identical(backward(sum(result.values * weights))[x].to(DType::f64),
                     backward(sum(expected.values * weights))[wide]);
  };
  on_every_target([&] {
    for (const Shape& shape : {Shape{2, 5, 6, 19}, Shape{16, 4, 3, 2}, Shape{3, 2, 9, 2}}) {
      for (const Spatial<3>& kernel : {Spatial<3>(2), Spatial<3>(1, 3, 2), Spatial<3>(2, 1, 1)}) {
        expect_as_reference(shape, [&](const auto& x) { return max_pool3d_with_indices(x, kernel); });
      }
      expect_as_reference(shape, [](const auto& x) {
        return max_pool3d_with_indices(x, 3,
                                       {.stride = {1, 2, 2}, .padding = 1, .dilation = {1, 2, 1}, .ceil_mode = true});
      });
      expect_as_reference(shape, [](const auto& x) { return adaptive_max_pool3d_with_indices(x, 1); });
    }
  });
}

TEST(Pooling, HasLayersOverThreeAxes) {
  const Tensor<5> x = counting({1, 1, 3, 2, 2}).as<5>();
  expect_tensor(nn::MaxPool3d(2, {.stride = 1})(x), {1, 1, 2, 1, 1}, {7, 11});
  expect_tensor(nn::AvgPool3d(2, {.stride = 1})(x), {1, 1, 2, 1, 1}, {3.5, 7.5});
  expect_tensor(nn::AdaptiveMaxPool3d({2, 1, 2})(x.slice(0)), {1, 2, 1, 2}, {6, 7, 10, 11});
  expect_tensor(nn::AdaptiveAvgPool3d({2, 1, 2})(x.slice(0)), {1, 2, 1, 2}, {3, 4, 7, 8});
}

TEST(Pooling, TakesAKernelFarLargerThanItsInput) {
  expect_tensor(max_pool2d(counting({1, 2, 2}), 1 << 20, {.padding = 1 << 19}), {1, 1, 1}, {3});
  expect_tensor(avg_pool2d(counting({1, 2, 2}), 1 << 20, {.padding = 1 << 19, .count_include_pad = false}), {1, 1, 1},
                {1.5});
}

TEST(Pooling, DropsWhatWideTilesDoNotCover) {
  expect_values(avg_pool1d(counting({1, 19}), 8), {3.5, 11.5});
  expect_values(avg_pool2d(counting({1, 3, 3}), 2), {2});
}

TEST(Pooling, AveragesValuesWhoseSumOverflows) {
  for (const auto& [dtype, huge, tiny] :
       {std::tuple(DType::f32, 0x1.8p127, 0x1p-126), std::tuple(DType::bf16, 0x1.8p127, 0x1p-126),
        std::tuple(DType::f64, 0x1.8p1023, 0x1p-1022)}) {
    const Tensor<dynamic> x = floats({huge, -huge, tiny, inf}, {4, 1, 1}, dtype).expand({4, 5, 16}).require_grad();
    const auto expect_means = [&, expected = Values{huge, -huge, tiny, inf}](const Tensor<dynamic>& means) {
      expect_identical(means, floats(expected, {4, 1, 1}, x.dtype()).expand(means.shape()));
    };
    expect_means(avg_pool2d(x, 3, {.padding = 1, .count_include_pad = false}));
    expect_means(avg_pool2d(x, {1, 8}));
    expect_means(adaptive_avg_pool2d(x, 1));
    expect_means(adaptive_avg_pool2d(x, {2, 3}));
    const Tensor<dynamic> pairs = avg_pool2d(x, {1, 2});
    expect_all(backward(pairs, ones_like(pairs))[x], 0.5);
  }
}

TEST(Pooling, TakesOverTheGradientOfRelu) {
  Values values = whole_numbers(2 * 40 * 41, 1, -3, 1);
  values[50] = not_a_number;
  const Tensor<dynamic> z = floats(values, {2, 40, 41}).require_grad();
  const auto gradient_with = [&](bool hidden) {
    const Tensor<dynamic> x = relu(z);
    const auto pool = [&](const Tensor<dynamic>& y) { return max_pool2d(hidden ? y * 1 : y, 3, {.stride = 2}); };
    return backward(sum(pool(x)) + sum(checkpoint(pool, x) * 2) + sum(x))[z].to_vector<double>();
  };
  EXPECT_EQ(gradient_with(false), gradient_with(true));
}

TEST(Pooling, DoesNotKeepTheResultOfRelu) {
  const Tensor<dynamic> z = floats(uniform(1 << 16, 1), {1, 256, 256}).require_grad();
  const Meter meter;
  const Tensor<dynamic> pooled = max_pool2d(relu(z), 4).eval();
  EXPECT_LT(meter.live_bytes(), z.size());
}

TEST(Pooling, NamesWhatDoesNotFit) {
  const Tensor<4> x = zeros({1, 2, 5, 5});
  EXPECT_ERROR(ShapeError, "max_pool2d: a kernel of [6, 6] with dilation [1, 1] does not fit", max_pool2d(x, 6));
  EXPECT_ERROR(ValueError, "max_pool2d: kernel [0, 0]", max_pool2d(x, 0));
  EXPECT_ERROR(ValueError, "avg_pool2d: stride [-1, -1]", avg_pool2d(x, 2, {.stride = -1}));
  EXPECT_ERROR(ValueError, "avg_pool2d: padding [2, 2] is more than half of the kernel",
               avg_pool2d(x, 3, {.padding = 2}));
  EXPECT_ERROR(ValueError, "avg_pool2d: the divisor is 0", avg_pool2d(x, 2, {.divisor = 0}));
  EXPECT_ERROR(ShapeError, "a window has no element", max_pool1d(zeros({1, 1}), 2, {.padding = 1, .dilation = 2}));
  EXPECT_ERROR(ShapeError, "adaptive_avg_pool2d: the input [1, 0, 3] is empty",
               adaptive_avg_pool2d(zeros({1, 0, 3}), 1));
  EXPECT_ERROR(ValueError, "adaptive_max_pool2d: size [2, 0]", adaptive_max_pool2d(x, {2, 0}));
  EXPECT_ERROR(ShapeError, "max_pool1d: the input [1, 2, 5, 5] must have 3 axes", max_pool1d(x.as<dynamic>(), 2));
  EXPECT_ERROR(ShapeError, "max_pool3d: a kernel of [3, 3, 3] with dilation [1, 1, 1] does not fit", max_pool3d(x, 3));
  EXPECT_ERROR(ValueError, "avg_pool3d: the divisor is 0", avg_pool3d(x, 2, {.divisor = 0}));
  EXPECT_ERROR(ValueError, "adaptive_max_pool3d: size [1, 0, 1]", adaptive_max_pool3d(x, {1, 0, 1}));
  EXPECT_ERROR(ValueError, "adaptive_avg_pool3d: size [0, 0, 0]", adaptive_avg_pool3d(x, 0));
}

}  // namespace
}  // namespace kiln::test
