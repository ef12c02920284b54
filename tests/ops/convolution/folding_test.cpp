// `unfold`, `fold` and `overlap_add` against plain loops, and their costs and errors.
#include "kiln/folding.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <utility>

#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// Compares both operations with loops over the taps and the windows, on two channels of `size`.
void expect_folding(const Spatial<2>& size, const Spatial<2>& kernel, const FoldOptions& options) {
  Shape loops = {2, kernel[0], kernel[1]};
  for (int axis = 0; axis < 2; ++axis) {
    const std::int64_t room = size[axis] + 2 * options.padding[axis] - options.dilation[axis] * (kernel[axis] - 1) - 1;
    if (room < 0) return;
    loops.push_back(room / options.stride[axis] + 1);
  }
  Values columns;
  Values sums(static_cast<std::size_t>(2 * size[0] * size[1]));
  Indices at = {0, 0, 0, 0, 0};
  for (bool more = true; more; more = advance(at, loops)) {
    const auto along = [&](int axis) {
      return at[3 + axis] * options.stride[axis] + at[1 + axis] * options.dilation[axis] - options.padding[axis];
    };
    const bool is_inside = along(0) >= 0 && along(0) < size[0] && along(1) >= 0 && along(1) < size[1];
    const std::int64_t pixel = (at[0] * size[0] + along(0)) * size[1] + along(1);
    if (is_inside) sums[static_cast<std::size_t>(pixel)] += static_cast<double>(columns.size());
    columns.push_back(is_inside ? static_cast<double>(pixel) : 0);
  }
  const Shape image_shape = {2, size[0], size[1]};
  const Shape column_shape = {2 * kernel[0] * kernel[1], loops[3] * loops[4]};
  expect_tensor(unfold(counting(image_shape), kernel, options), column_shape, columns);
  expect_tensor(fold(counting(column_shape), size, kernel, options), image_shape, sums);
}

TEST(Folding, MatchesPlainLoops) {
  for (std::uint64_t trial = 0; trial < 300; ++trial) {
    SCOPED_TRACE(trial);
    auto draw = [seed = trial * 5](int low, int high) mutable {
      const Values values = whole_numbers(2, seed++, low, high);
      return Spatial<2>(static_cast<int>(values[0]), static_cast<int>(values[1]));
    };
    const Spatial<2> size = draw(0, 11);
    const Spatial<2> kernel = draw(1, 5);
    expect_folding(size, kernel, {.stride = draw(1, 4), .padding = draw(0, 4), .dilation = draw(1, 3)});
  }
  expect_folding({70, 67}, 3, {.padding = 1});
}

TEST(Folding, TakesNoMemoryForPadding) {
  const FoldOptions far = {.stride = 1 << 30, .padding = 1 << 30};
  expect_tensor(unfold(full({1, 1, 1}, 7.0), 1, far), {1, 9}, {0, 0, 0, 0, 7, 0, 0, 0, 0});
  expect_tensor(fold(counting({1, 9}), 1, 1, far), {1, 1, 1}, {4});
}

TEST(Folding, KeepsKindsAndRanks) {
  const Tensor<2, Bool> columns = unfold(counting({1, 1, 3}).as<3>() > 0, {1, 2}, {.padding = {0, 1}});
  expect_tensor(columns, {2, 4}, {0, 0, 1, 1, 0, 1, 1, 0});
  const Tensor<4, Int> counts = fold(ones<Int>({1, 2, 2}).to(DType::u8), {1, 3}, {1, 2});
  expect_type(counts, DType::u8, {1, 1, 1, 3});
  expect_values(counts, {1, 2, 1});
  expect_type(fold(unfold(zeros({0, 2, 4, 4}), 2), 4, 2), DType::f32, {0, 2, 4, 4});
  expect_type(fold(unfold(zeros({2, 0, 4, 4}), 2), 4, 2), DType::f32, {2, 0, 4, 4});
}

TEST(Folding, RoundsASumOfHalvesOnce) {
  // In bf16, 256 + 1 is 256.
  const Tensor<dynamic> columns = floats({0, 0, 256, 0, 1, 0, 1, 0, 0}, {3, 3}, DType::bf16);
  expect_values(fold(columns, {1, 5}, {1, 3}), {0, 0, 258, 0, 0});
  const Tensor<dynamic> x = counting({1, 1, 5}, DType::bf16).require_grad();
  expect_values(backward(unfold(x, {1, 3}), columns)[x], {0, 0, 258, 0, 0});
}

TEST(OverlapAdd, IsTheTransposeOfTheUnfoldView) {
  expect_tensor(overlap_add(counting({3, 3}), 0, 2), {7}, {0, 1, 5, 4, 11, 7, 8});
  expect_tensor(overlap_add(counting({2, 2}), -1, 3), {5}, {0, 1, 0, 2, 3});
  const Tensor<dynamic> x = counting({2, 6, 3});
  expect_identical(overlap_add(x.unfold(-2, 2, 2), -2, 2), x);
  expect_type(overlap_add(zeros({2, 0, 4}), 1, 2), DType::f32, {2, 0});
  expect_tensor(overlap_add(zeros({2, 0}), 0, 3), {3}, {0, 0, 0});
}

TEST(OverlapAdd, TakesFewPassesOverLongWindows) {
  for (const auto& [count, step] : {std::pair(200, 160), std::pair(2, 1)}) {
    const Tensor<dynamic> windows = counting({count, 400});
    const Meter meter;
    overlap_add(windows, 0, step).eval();
    EXPECT_LE(meter.kernels(), 12);
  }
}

TEST(Folding, NamesWhatDoesNotFit) {
  const Tensor<3> x = zeros({2, 8, 9});
  EXPECT_ERROR(ShapeError, "unfold: a kernel of [9, 9] with dilation [1, 1] does not fit", unfold(x, 9));
  EXPECT_ERROR(ValueError, "unfold: stride [0, 0]", unfold(x, 2, {.stride = 0}));
  EXPECT_ERROR(ShapeError, "overflows 64 bits", unfold(x, 1 << 20, {.padding = 1 << 30}));
  EXPECT_ERROR(ValueError, "fold: kernel [0, 0]", fold(x, 4, 0));
  EXPECT_ERROR(ValueError, "fold: size [4, -1]", fold(x, {4, -1}, 2));
  EXPECT_ERROR(ShapeError, "for a kernel of [3, 3]: their length, 8, must be a multiple of 9", fold(x, 5, 3));
  EXPECT_ERROR(ShapeError, "for the size [4, 5]: there are 9, but these settings give 3 by 4 windows",
               fold(x, {4, 5}, 2));
  EXPECT_ERROR(ValueError, "overlap_add: the step is 0", overlap_add(x, 0, 0));
  EXPECT_ERROR(IndexError, "overlap_add: axis 2", overlap_add(x, 2, 1));
  EXPECT_ERROR(ShapeError, "overflows 64 bits", overlap_add(x, 1, INT64_MAX));
}

}  // namespace
}  // namespace kiln::test
