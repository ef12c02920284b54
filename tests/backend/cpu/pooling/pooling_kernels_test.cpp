// The kernels of max pooling against their reference implementation, over random geometries.
#include <gtest/gtest.h>

#include <cstdint>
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
    const Shape x = seed % 10 == 0 ? Shape{1, pick({2, 13}), 45, 101} : Shape{2, pick({1, 2, 15}), pick({5, 6, 9}), pick({9, 10, 33, 40})};
    expect_same_as_reference(
        [&](const TestInputs& in) {
          const auto [values, indices] = max_pool2d_with_indices(in[0], kernel, options);
          return values + indices.to<Float>() + max_pool2d(in[0], kernel, options);
        },
        {x});
  }
}

TEST(PoolingKernels, ChooseTheFirstLargestElementOrNaN) {
  const Shape shape = {2, 16, 6, 7};
  for (const Values& special : {Values{-inf, -inf, -inf, -inf, -inf, -inf, -inf, -1}, Values{-0.0, 0.0, -1},
                                Values{not_a_number, inf, -inf, 1, 2, 3, 4, 5, 6, 7, 8}}) {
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
    check({6, 7}, {});
  }
}

}  // namespace
}  // namespace kiln::test
