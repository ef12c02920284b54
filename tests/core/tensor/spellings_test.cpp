// Code as people naturally write it, which must compile to what it seems to say and must not dangle.
#include <gtest/gtest.h>

#include <cstdint>
#include <sstream>
#include <type_traits>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Spellings, AShapeArgumentFindsOnlyThePublicOperation) {
  const Shape shape = {2, 3};
  static_assert(std::is_same_v<decltype(randn(shape, {.dtype = DType::f64})), Tensor<dynamic>>);
  static_assert(std::is_same_v<decltype(rand(shape, {})), Tensor<dynamic>>);
  expect_type(randint(std::int64_t{0}, std::int64_t{5}, shape, {}) * 2, DType::i64, shape);
}

TEST(Spellings, AShapeCountsFromTheEndAndChecksItsIndex) {
  const Tensor<2> x = zeros({2, 3});
  EXPECT_EQ(x.shape()[-1], 3);
  EXPECT_EQ(x.strides()[-2], 3);
  EXPECT_ERROR(IndexError, "axis 2", x.shape()[2]);
  EXPECT_ERROR(IndexError, "axis -3", x.shape()[-3]);
  EXPECT_ERROR(IndexError, "axis -1", Shape().back());
}

TEST(Spellings, ShapesAndUntypedHandlesOutliveTheTemporariesTheyCameFrom) {
  const Tensor<2> x = zeros({2, 3});
  EXPECT_EQ(std::vector<std::int64_t>(x.shape().begin(), x.shape().end()), (std::vector<std::int64_t>{2, 3}));
  const Shape& transposed = AnyTensor(x).transpose().shape();
  const AnyTensor& sum = x + 1;
  expect_all(full({9, 9}, 7), 7);
  EXPECT_EQ(transposed, (Shape{3, 2}));
  expect_all(sum, 1);
}

TEST(Spellings, AnIntElementServesAsASizeOrIndex) {
  const Tensor<1, Int> k = {1, 2};
  const Tensor<2> x = {{1, 2}, {3, 4}};
  const Tensor<1> row = x.slice(k(0));
  expect_values(row, {3, 4});
  expect_values(sum(x, k(0)), {3, 7});
  expect_type(zeros({k(1), 3}), DType::f32, {2, 3});
}

TEST(Spellings, AnElementOfU64StreamsItsOwnValue) {
  std::ostringstream text;
  text << full({1}, ~std::uint64_t{0}, {.dtype = DType::u64})(0) << ' ' << full({1}, -1)(0);
  EXPECT_EQ(text.str(), "18446744073709551615 -1");
}

TEST(Spellings, OneBoolIsACondition) {
  const Tensor<2> x = create<float>({2, 3});
  EXPECT_TRUE(static_cast<bool>(all(x == 0)));
  EXPECT_FALSE(static_cast<bool>(any(x > 0)));
  EXPECT_ERROR(ShapeError, "6 elements", static_cast<bool>(x.as<dynamic>() > 0));
}

}  // namespace
}  // namespace kiln::test
