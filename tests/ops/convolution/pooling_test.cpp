// What libtorch cannot show of pooling: ties, extreme sizes, costs and errors.
#include "kiln/pooling.h"

#include <gtest/gtest.h>

#include <tuple>

#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/checkpoint.h"
#include "kiln/creation.h"
#include "kiln/error.h"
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
}

}  // namespace
}  // namespace kiln::test
