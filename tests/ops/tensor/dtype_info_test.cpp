// The ranges and the promotion of dtypes, and explicit broadcasting.
#include "kiln/dtype_info.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <tuple>
#include <type_traits>

#include "kiln/arithmetic.h"
#include "kiln/broadcasting.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/floating_point.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(DtypeInfo, DescribesWhatTensorsHold) {
  for (const DType dtype : float_dtypes) {
    const FloatInfo info = finfo(dtype);
    const auto x = floats({1, inf, -inf, info.smallest_normal}, {4}, dtype);
    EXPECT_EQ(info.bits, 2 * x.byte_size());
    expect_values(nextafter(x, floats({2, 0, 0, 0}, {4}, dtype)),
                  {1 + info.eps, info.max, info.min, info.smallest_normal - info.smallest_subnormal});
    EXPECT_EQ(info.smallest_subnormal, info.smallest_normal * info.eps);
  }
  EXPECT_EQ(finfo(DType::c128).dtype, DType::f64);
  EXPECT_EQ(iinfo(DType::i64).min, INT64_MIN);
  EXPECT_EQ(iinfo(DType::u64).max, UINT64_MAX);
  EXPECT_EQ(iinfo(DType::i16).bits, 16);
  EXPECT_ERROR(TypeError, "finfo: i8", finfo(DType::i8));
  EXPECT_ERROR(TypeError, "iinfo: bool", iinfo(DType::boolean));
}

TEST(DtypeInfo, PromotesAsArithmeticDoes) {
  EXPECT_EQ(result_type(DType::u8, DType::i8), DType::i16);
  EXPECT_EQ(result_type(DType::f64, DType::c64), DType::c128);
  EXPECT_ERROR(TypeError, "result_type: no dtype holds both", result_type(DType::u64, DType::i8));
  EXPECT_TRUE(can_cast(DType::u8, DType::i16) && can_cast(DType::bf16, DType::c64) &&
              can_cast(DType::qfloat, DType::f32));
  EXPECT_FALSE(can_cast(DType::i8, DType::u64) || can_cast(DType::f16, DType::bf16) ||
               can_cast(DType::i8, DType::f64) || can_cast(DType::c64, DType::f64) ||
               can_cast(DType::f16, DType::qfloat));
}

TEST(BroadcastTensors, GivesViewsOfOneShape) {
  EXPECT_EQ(broadcast_shapes({{2, 1}, {3}, {1, 1, 1}}), (Shape{1, 2, 3}));
  EXPECT_ERROR(ShapeError, "broadcast_shapes: [2] and [3] do not broadcast", broadcast_shapes({{2}, {3}}));
  EXPECT_ERROR(ShapeError, "broadcast_shapes", broadcast_shapes({Shape{-2}}));
  const Tensor<1, Int> row = {1, 2};
  const auto both = broadcast_tensors(Tensor<2>{{5}, {6}}, row);
  static_assert(std::is_same_v<decltype(both), const std::tuple<Tensor<2>, Tensor<2, Int>>>);
  row(0) = 9;
  expect_tensor(std::get<0>(both), {2, 2}, {5, 5, 6, 6});
  expect_tensor(std::get<1>(both), {2, 2}, {9, 2, 9, 2});
}

}  // namespace
}  // namespace kiln::test
