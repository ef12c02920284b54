// The elements that each view selects, and its errors.
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Views, PropertiesDescribeTheLayout) {
  const auto x = zeros({2, 3, 4}, {.dtype = DType::f16});
  EXPECT_TRUE(x.dims() == (std::array<std::int64_t, 3>{2, 3, 4}));
  EXPECT_TRUE(x.rank() == 3 && x.size() == 24 && x.byte_size() == 48 && x.dim(-2) == 3);
  EXPECT_EQ(x.flip(1).permute({2, 0, 1}).strides(), (Strides{1, 12, -4}));
  EXPECT_EQ(x.slice(0, 0).expand({5, 4}).strides(), (Strides{0, 1}));
  EXPECT_TRUE(x.slice(1).is_contiguous() && x.narrow(0, 0, 1).swap_dims(0, 1).is_contiguous());
  EXPECT_FALSE(x.narrow(2, 0, 2).is_contiguous());
  EXPECT_ERROR(IndexError, "3", x.dim(3));
}

TEST(Views, StaticRanksFollowTheArguments) {
  const Tensor<3> x;
  static_assert(std::is_same_v<decltype(x.reshape({2, x.size()})), Tensor<2>>);
  static_assert(std::is_same_v<decltype(x.reshape(Shape{2, 3})), Tensor<dynamic>>);
  static_assert(std::is_same_v<decltype(x.flatten<1>()), Tensor<2>>);
  static_assert(std::is_same_v<decltype(x.slice(0, Range{}, 1)), Tensor<1>>);
  static_assert(std::is_same_v<decltype(x.unfold(0, 1, 1)), Tensor<4>>);
  static_assert(std::is_same_v<decltype(sum(x, {0, 2})), Tensor<1>>);
  static_assert(std::is_same_v<decltype(argmax(x, 0, keepdim)), Tensor<3, Int>>);
  static_assert(std::is_same_v<decltype(matmul(x, Tensor<1>())), Tensor<2>>);
}

TEST(Views, AxesAreReordered) {
  const auto x = counting({2, 1, 3});
  const Values turned = {0, 3, 1, 4, 2, 5};
  expect_tensor(x.transpose(), {2, 3, 1}, sequence(6));
  expect_tensor(x.swap_dims(0, -1), {3, 1, 2}, turned);
  expect_tensor(x.permute({-1, 0, 1}), {3, 2, 1}, turned);
  expect_tensor(x.movedim(0, 2), {1, 3, 2}, turned);
  expect_tensor(x.movedim(-1, 0), {3, 2, 1}, turned);
  EXPECT_THROW((void)x.permute({0, 0, 1}), Error);
  EXPECT_ERROR(ShapeError, "permute", x.permute({0, 1}));
  EXPECT_ERROR(IndexError, "permute", x.permute({0, 1, 3}));
  EXPECT_ERROR(IndexError, "swap_dims", x.swap_dims(0, -4));
  EXPECT_ERROR(IndexError, "movedim", x.movedim(0, 3));
  EXPECT_ERROR(ShapeError, "transpose", counting({3}).transpose());
}

TEST(Views, AxesAreAddedDroppedAndMerged) {
  const auto x = counting({2, 1, 3});
  expect_tensor(x.squeeze(-2), {2, 3}, sequence(6));
  expect_tensor(x.unsqueeze(-1), {2, 1, 3, 1}, sequence(6));
  expect_tensor(x.unsqueeze(-4), {1, 2, 1, 3}, sequence(6));
  expect_tensor(x.flatten(0, 1), {2, 3}, sequence(6));
  expect_tensor(x.swap_dims(0, 2).flatten(), {6}, {0, 3, 1, 4, 2, 5});
  expect_tensor(scalar(4).flatten(), {1}, {4});
  EXPECT_ERROR(ShapeError, "squeeze", x.squeeze(0));
  EXPECT_ERROR(IndexError, "unsqueeze", x.unsqueeze(4));
  EXPECT_ERROR(ShapeError, "8", counting({1, 1, 1, 1, 1, 1, 1, 1}).unsqueeze(0));
  EXPECT_THROW((void)x.flatten(2, 0), Error);
}

TEST(Views, ViewSplitsAndMergesAxesWhereverTheStridesAllow) {
  const auto x = counting({4, 6});
  const auto even = x.slice(Range{}, Range{.step = 2});
  expect_tensor(even.view({12}), {12}, sequence(12, 0, 2));
  expect_tensor(x.flip({0, 1}).view({3, 8}), {3, 8}, sequence(24, 23, -1));
  EXPECT_EQ(x.transpose().view({2, 3, 2, 2}).strides(), (Strides{3, 1, 12, 6}));
  EXPECT_ERROR(ShapeError, "view", x.narrow(1, 0, 4).view({16}));
  EXPECT_ERROR(ShapeError, "view", x.flip(0).view({24}));
  even.reshape({12}).fill(0);
  expect_values(x.slice(0), {0, 1, 0, 3, 0, 5});
}

TEST(Views, FlipReversesAxes) {
  const auto x = counting({2, 3});
  expect_values(x.flip(0), {3, 4, 5, 0, 1, 2});
  expect_values(x.flip(-1), {2, 1, 0, 5, 4, 3});
  expect_values(x.flip({0, 1}), sequence(6, 5, -1));
  EXPECT_ERROR(IndexError, "flip", x.flip(2));
  EXPECT_THROW((void)x.flip({1, -1}), Error);
}

TEST(Views, SliceFollowsPython) {
  const auto x = counting({7});
  expect_values(x.slice(Range{2, 5}), {2, 3, 4});
  expect_values(x.slice(Range{-3}), {4, 5, 6});
  expect_values(x.slice(Range{-99, 99, 3}), {0, 3, 6});
  expect_values(x.slice(Range{1, -1, 2}), {1, 3, 5});
  expect_values(x.slice(Range{.step = -2}), {6, 4, 2, 0});
  expect_values(x.slice(Range{5, 1, -3}), {5, 2});
  expect_values(x.slice(Range{99, -99, -1}), sequence(7, 6, -1));
  expect_values(x.slice(Range{.stop = -3, .step = -1}), {6, 5});
  expect_values(x.slice(Range{INT64_MIN, INT64_MAX, INT64_MAX}), {0});
  expect_values(counting({3, 2}).slice(Range{.step = INT64_MIN}), {4, 5});
  for (const Range& empty : {Range{4, 2}, Range{7}, Range{2, 4, -1}, Range{-99, {}, -1}}) {
    expect_tensor(x.slice(empty), {0}, {});
  }
  EXPECT_ERROR(ValueError, "step", x.slice(Range{.step = 0}));
}

TEST(Views, AnIntegerInASliceDropsItsAxis) {
  const auto x = counting({2, 3, 2});
  expect_tensor(x.slice(-1), {3, 2}, sequence(6, 6));
  expect_tensor(x.slice(Range{}, 1), {2, 2}, {2, 3, 8, 9});
  expect_tensor(x.slice(1, Range{.step = -2}, 0), {2}, {10, 6});
  expect_tensor(x.slice(1, 2, 1), {}, {11});
  EXPECT_ERROR(IndexError, "3", x.slice(0, 3));
  EXPECT_THROW((void)x.slice(0, 0, 0, 0), Error);
}

TEST(Views, NarrowThrowsRatherThanClips) {
  const auto x = counting({2, 4});
  expect_tensor(x.narrow(-1, 1, 2), {2, 2}, {1, 2, 5, 6});
  expect_tensor(x.narrow(1, -1, 1), {2, 1}, {3, 7});
  expect_tensor(x.narrow(1, 4, 0), {2, 0}, {});
  EXPECT_ERROR(IndexError, "narrow", x.narrow(1, 3, 2));
  EXPECT_ERROR(IndexError, "narrow", x.narrow(1, 1, INT64_MAX));
  EXPECT_THROW((void)x.narrow(1, 0, -1), Error);
}

TEST(Views, ExpandRepeatsAxesOfSizeOne) {
  const auto x = counting({2, 1});
  expect_tensor(x.expand({2, -1, 2}), {2, 2, 2}, {0, 0, 1, 1, 0, 0, 1, 1});
  expect_tensor(x.expand({2, 0}), {2, 0}, {});
  EXPECT_ERROR(ShapeError, "expand", x.expand({4, 1}));
  EXPECT_ERROR(ShapeError, "expand", x.expand({2}));
  EXPECT_ERROR(ShapeError, "expand", x.expand({-1, 2, 1}));
  EXPECT_ERROR(ShapeError, "", x.expand({INT64_MAX, 2, 1}));
}

TEST(Views, UnfoldGivesWindows) {
  expect_tensor(counting({6}).unfold(0, 3, 2), {2, 3}, {0, 1, 2, 2, 3, 4});
  expect_tensor(counting({3, 2}).unfold(0, 2, 1), {2, 2, 2}, {0, 2, 1, 3, 2, 4, 3, 5});
  expect_tensor(counting({3, 2}).unfold(0, 1, INT64_MAX), {1, 2, 1}, {0, 1});
  EXPECT_ERROR(ShapeError, "unfold", counting({3}).unfold(0, 4, 1));
  EXPECT_ERROR(ValueError, "unfold", counting({3}).unfold(0, 2, 0));
}

TEST(Views, EmptyTensorsTakeEveryViewAndWrite) {
  const auto x = zeros({0, 3});
  x.flip(0).fill(1);
  x.transpose() += ones({3, 1});
  expect_tensor(x.transpose().reshape({-1, 5}), {0, 5}, {});
  expect_tensor(x.slice(Range{.step = -1}, 2).clone(), {0}, {});
  expect_tensor(exp(x) + ones({2, 1, 3}), {2, 0, 3}, {});
}

}  // namespace
}  // namespace kiln::test
