// The kernels of max pooling against their reference implementation, over random geometries.
#include <gtest/gtest.h>

#include <string>

#include "backend/cpu/exact_data.h"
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
    const Shape x = seed % 10 == 0 ? Shape{1, 2, 45, 101} : Shape{2, 3, pick({5, 6, 9}), pick({9, 10, 33, 40})};
    expect_same_as_reference(
        [&](const TestInputs& in) {
          const auto [values, indices] = max_pool2d_with_indices(in[0], kernel, options);
          return values + indices.to<Float>() + max_pool2d(in[0], kernel, options);
        },
        {x});
  }
}

}  // namespace
}  // namespace kiln::test
