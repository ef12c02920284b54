// The products tensordot and vecdot.
#include "kiln/tensordot.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <type_traits>

#include "kiln/complex.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Tensordot, SumsOverPairsOfAxes) {
  const Tensor<3> a = counting({2, 3, 2}).as<3>();
  const Tensor<2> b = counting({3, 2}).as<2>();
  static_assert(std::is_same_v<decltype(tensordot(a, b)), Tensor<1>>);
  static_assert(std::is_same_v<decltype(tensordot<0>(a, b)), Tensor<5>>);
  static_assert(std::is_same_v<decltype(tensordot(a, b, {1}, {0})), Tensor<3>>);
  static_assert(std::is_same_v<decltype(tensordot(a, b, 2)), Tensor<dynamic>>);
  expect_tensor(tensordot(a, b), {2}, {55, 145});
  expect_tensor(tensordot(a, b, {1, 0}, {0, -1}), {2}, {100, 115});
  expect_tensor(tensordot(b, b, Axes{0}, Axes{0}), {2, 2}, {20, 26, 26, 35});
  expect_tensor(tensordot<0>(scalar(2), Tensor<1, Int>{1, 2}), {2}, {2, 4});
  expect_tensor(tensordot<1>(zeros({2, 0}), zeros({0, 1})), {2, 1}, {0, 0});
  EXPECT_ERROR(ShapeError, "tensordot: axes [2] of [2, 3, 2] and [0] of [3, 2]", tensordot<1>(a, b));
  EXPECT_ERROR(ShapeError, "each needs 3 axes", tensordot(a, b, 3));
  EXPECT_ERROR(ValueError, "tensordot", tensordot(a, b, {0, 0}, {1, 1}));
}

TEST(Vecdot, BroadcastsAllButItsAxis) {
  const Tensor<2> a = {{1, 2}, {3, 4}};
  expect_tensor(vecdot(a, Tensor<1>{10, 1}), {2}, {12, 34});
  expect_tensor(vecdot(a, Tensor<2>{{10}, {1}}, 0), {2}, {13, 24});
  EXPECT_EQ(vecdot(Tensor<1, Int>{INT64_MAX - 1, 1}, Tensor<1, Int>{1, 1}).item<std::int64_t>(), INT64_MAX);
  // Each product is beyond f16.
  expect_identical(vecdot(floats({300, 300}, {2}, DType::f16), floats({300, -299}, {2}, DType::f16)),
                   floats({300}, {}, DType::f16));
  EXPECT_ERROR(ShapeError, "vecdot: [2, 2] and [1]: both must have axis -1, with one size", vecdot(a, Tensor<1>{1}));
  EXPECT_ERROR(ShapeError, "both must have axis 0", vecdot(a, Tensor<1>{1, 2}, 0));
}

TEST(Vecdot, ConjugatesItsFirstOperandUnlikeTensordot) {
  const auto z = make_complex(floats({1, 3}), floats({2, 4}));
  expect_values(as_real(vecdot(z, z * 2)), {60, 0});
  expect_values(as_real(vecdot(z, floats({1, 1}))), {4, -6});
  expect_values(as_real(tensordot<1>(z, z)), {-10, 28});
}

}  // namespace
}  // namespace kiln::test
