// The kernels of pooling against their reference implementation, over random geometries.
#include <gtest/gtest.h>

#include <cstdint>
#include <limits>
#include <string>

#include "backend/cpu/exact_data.h"
#include "core/context.h"
#include "kiln/arithmetic.h"
#include "kiln/pooling.h"
#include "support/reference.h"

namespace kiln::test {
namespace {

TEST(PoolingKernels, PoolAnyGeometry) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Choices pick(seed);
    const Spatial<2> kernel = {pick({1, 2, 3}), pick({1, 2, 3, 5})};
    const MaxPoolOptions<2> options = {.stride = {pick({0, 1, 2}), pick({0, 1, 2, 3})},
                                       .padding = {pick({0, 1}) * (kernel[0] / 2), pick({0, 1}) * (kernel[1] / 2)},
                                       .dilation = {pick({1, 2}), pick({1, 1, 2})},
                                       .ceil_mode = pick({0, 1}) == 1};
    const Shape x = seed % 10 == 0 ? Shape{1, pick({2, 13}), 45, 101}
                                   : Shape{2, pick({1, 2, 15}), pick({5, 6, 9}), pick({9, 10, 33, 40})};
    expect_same_as_reference(
        [&](const TestInputs& in) {
          const auto [values, indices] = max_pool2d_with_indices(in[0], kernel, options);
          return values + indices.to<Float>() + max_pool2d(in[0], kernel, options);
        },
        {x});
  }
}

TEST(PoolingKernels, PoolSmallSquaresAlongRows) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Choices pick(seed);
    const std::int64_t side = pick({2, 3});
    const std::int64_t stride = side == 2 ? 2 : pick({1, 2});
    const std::int64_t padding = side == 2 ? 0 : pick({0, 1});
    const bool ceil_mode = pick({0, 0, 1}) == 1;
    const Shape x = seed < 4 ? Shape{1, 3, 90, 202}
                             : Shape{pick({1, 2}), 3, pick({4, 7}) * stride + pick({0, 0, 1, 2}),
                                     pick({4, 7, 8, 16, 19}) * stride + pick({0, 0, 1})};
    const MaxPoolOptions<2> options = {.stride = stride, .padding = padding, .ceil_mode = ceil_mode};
    expect_same_as_reference(
        [&](const TestInputs& in) {
          const auto [values, indices] = max_pool2d_with_indices(in[0], side, options);
          // A divisor of 4 keeps the gradient's sums exact.
          const Tensor<dynamic> means =
              side == 2
                  ? avg_pool2d(in[0], 2, {.ceil_mode = ceil_mode})
                  : avg_pool2d(in[0], 3, {.stride = stride, .padding = padding, .ceil_mode = ceil_mode, .divisor = 4});
          return values + indices.to<Float>() + max_pool2d(in[0], side, options) + means;
        },
        {x});
  }
}

TEST(PoolingKernels, AverageTheLargestFloatsWithoutOverflow) {
  constexpr double largest = std::numeric_limits<float>::max();
  const Tensor<dynamic> x = floats(repeated({largest}, 2 * 8 * 32), {1, 2, 8, 32});
  on_every_target([&] {
    expect_all(avg_pool2d(x, 2), largest);
    expect_all(avg_pool2d(x, {1, 2}), largest);
    expect_all(avg_pool2d(x, 4), largest);
  });
}

TEST(PoolingKernels, ChooseTheFirstLargestElementOrNaN) {
  const auto check_all = [](const Shape& shape, const Values& special) {
    Values values = whole_numbers(element_count(shape), 1, 0, static_cast<int>(special.size()) - 1);
    for (double& value : values) value = special[static_cast<std::size_t>(value)];
    const Tensor<dynamic> x = floats(values, shape);
    const auto check = [&](const Spatial<2>& kernel, const MaxPoolOptions<2>& options) {
      const auto expected = [&] {
        const detail::ReferenceOnly reference_only;
        return max_pool2d_with_indices(x, kernel, options);
      }();
      on_every_target([&] {
        const auto found = max_pool2d_with_indices(x, kernel, options);
        expect_identical(found.indices, expected.indices);
        // Reciprocals show the signs of zeros.
        expect_identical(1 / found.values, 1 / expected.values);
        expect_identical(1 / max_pool2d(x, kernel, options), 1 / expected.values);
      });
    };
    check(2, {});
    check(3, {.stride = 2, .padding = 1});
    check(3, {.stride = 1, .padding = 1, .dilation = 2});
    check(3, {.stride = 1, .padding = 1});
    check({shape[2], shape[3]}, {});
  };
  // Vectors run across the planes of the first shape, and along the rows of the second.
  for (const Shape& shape : {Shape{2, 16, 6, 7}, Shape{1, 2, 9, 35}}) {
    check_all(shape, {-inf, -inf, -inf, -inf, -inf, -inf, -inf, -1});
    check_all(shape, {-0.0, 0.0, -1});
    check_all(shape, {not_a_number, inf, -inf, 1, 2, 3, 4, 5, 6, 7, 8});
  }
}

}  // namespace
}  // namespace kiln::test
