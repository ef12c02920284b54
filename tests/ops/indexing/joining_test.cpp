// Joining, splitting, repeating and padding: types, errors and costs. The values are compared with libtorch.
#include "kiln/joining.h"

#include <gtest/gtest.h>

#include <limits>
#include <type_traits>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/padding.h"
#include "kiln/reduction.h"
#include "kiln/repetition.h"
#include "kiln/triangles.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

constexpr std::int64_t largest_size = std::numeric_limits<std::int64_t>::max();

TEST(Joining, RanksFollowFromTheArguments) {
  const Tensor<2> x = {{1, 2}, {3, 4}};
  static_assert(std::is_same_v<decltype(cat({x, x}, 1)), Tensor<2>>);
  static_assert(std::is_same_v<decltype(stack(unbind(x))), Tensor<2>>);
  static_assert(std::is_same_v<decltype(repeat(x, 2)), Tensor<1>>);
  static_assert(std::is_same_v<decltype(tile(x, {1, 1, 2})), Tensor<3>>);
  static_assert(std::is_same_v<decltype(tile(x, Shape{2})), Tensor<dynamic>>);
  static_assert(std::is_same_v<decltype(diag(x)), Tensor<1>>);
  static_assert(std::is_same_v<decltype(diag(diag(x))), Tensor<2>>);
  EXPECT_EQ(split(x, {2}).size(), 1U);
  EXPECT_EQ(split(x, std::vector{0, 1, 1}, 1).size(), 3U);
  expect_values(roll(x, {1}, {0}), {3, 4, 1, 2});
}

TEST(Joining, DtypesPromoteAndEachGradientKeepsItsOwn) {
  expect_identical(cat({ints({-1}, {1}, DType::i8), ints({255}, {1}, DType::u8)}), ints({-1, 255}, {2}, DType::i16));
  const auto half = floats({1}, {1}, DType::f16).require_grad();
  const auto wide = floats({2}, {1}, DType::f64);
  const auto joined = stack({half, wide, half});
  expect_identical(joined, floats({1, 2, 1}, {3, 1}, DType::f64));
  expect_identical(backward(sum(joined))[half], floats({2}, {1}, DType::f16));
}

TEST(Joining, PendingPartsAreComputedStraightIntoTheResult) {
  const auto x = counting({deferred_length});
  const Meter meter;
  const auto joined = cat({x * 2 + 1, exp(-x)}).eval();
  EXPECT_EQ(meter.kernels(), 2);
  EXPECT_EQ(meter.elements(), joined.size());
}

TEST(Joining, TheGradientOfManyPartsIsNotQuadratic) {
  constexpr std::int64_t parts = 256;
  const auto x = counting({parts, 64}).require_grad();
  const auto loss = sum(stack(unbind(x), 1));
  const Meter meter;
  expect_all(backward(loss)[x], 1);
  EXPECT_LT(meter.elements(), x.size() * parts / 4);
}

TEST(Joining, PartsAndDiagonalsAreViews) {
  const Tensor<2> x = zeros({3, 3});
  chunk(x, 2, 1)[1].fill(1);
  unbind(x)[2].fill(2);
  x.diagonal(1).fill(3);
  expect_values(x, {0, 3, 1, 0, 0, 3, 2, 2, 2});
}

TEST(Joining, ExtremeOffsetsAndShifts) {
  const Tensor<2> x = {{1, 2, 3}, {4, 5, 6}};
  for (const std::int64_t extreme : {largest_size, -largest_size - 1}) {
    expect_tensor(x.diagonal(extreme), {0}, {});
    expect_values(tril(x, extreme) + triu(x, extreme), {1, 2, 3, 4, 5, 6});
    expect_values(roll(x, extreme, 1), {3, 1, 2, 6, 4, 5});
    EXPECT_ERROR(ShapeError, "diag: [3] at offset", diag(x.slice(0), extreme));
  }
  expect_type(tril(zeros({0, largest_size})), DType::f32, {0, largest_size});
}

TEST(Joining, PadsEveryKindInEveryMode) {
  const Tensor<1, Int> x = {1, 2, 3};
  expect_values(pad(x, {{.axis = 0, .before = 2, .after = 1}}, {.mode = PadMode::reflect}), {3, 2, 1, 2, 3, 2});
  expect_values(pad(x, {{.axis = 0, .before = -3, .after = 2}}, {.mode = PadMode::edge}), {3, 3});
  expect_values(pad(x.to<Bool>(), {{0, 1, -2}}, {.value = 0}), {0, 1});
  expect_values(pad(zeros({0}), {{0, 1, 1}}, {.value = -inf}), {-inf, -inf});
}

TEST(Joining, Errors) {
  const auto x = counting({2, 3});
  EXPECT_ERROR(ValueError, "cat: there are no tensors", cat(std::vector<Tensor<1>>{}));
  EXPECT_ERROR(ShapeError, "cat: tensor 0 is [2, 3] and tensor 1 is [3, 2]", cat({x, x.transpose()}));
  EXPECT_ERROR(IndexError, "cat: axis 2 is out of range for [2, 3]", cat({x, x}, 2));
  EXPECT_ERROR(ShapeError, "cat: the sizes of axis 1", cat({zeros({0, largest_size}), zeros({0, 1})}, 1));
  EXPECT_ERROR(TypeError, "stack: no dtype holds", stack({ints({1}), ints({1}, {1}, DType::u64)}));
  EXPECT_ERROR(ShapeError, "stack: tensor 0 is [2, 3] and tensor 1 is [3]", stack({x, x.slice(0)}));
  EXPECT_ERROR(ShapeError, "stack: [1, 1, 1, 1, 1, 1, 1, 1]", stack({counting({1, 1, 1, 1, 1, 1, 1, 1})}));
  EXPECT_ERROR(ValueError, "split: the size of a part, 0,", split(x, 0));
  EXPECT_ERROR(ShapeError, "split: the sizes add up to 2, but axis 1 of [2, 3] has 3", split(x, {1, 1}, 1));
  EXPECT_ERROR(ShapeError, "split: a part of", split(x, {1, largest_size}));
  EXPECT_ERROR(ShapeError, "split: size -1", split(x, {-1, 3}));
  EXPECT_ERROR(ValueError, "chunk: the number of chunks, 0,", chunk(x, 0));
  EXPECT_ERROR(MemoryError, "unbind: ", unbind(zeros({largest_size, 0})));
  EXPECT_ERROR(IndexError, "diagonal: axis 1 is out of range for [2]", x.diagonal().diagonal());
  EXPECT_ERROR(ValueError, "diagonal: axes [1, -1]", x.diagonal(0, 1, -1));
}

TEST(Joining, ErrorsOfPaddingAndRepeating) {
  const auto x = counting({2, 3});
  EXPECT_ERROR(ShapeError, "pad: -2 before and -2 after axis 1 of [2, 3]: that removes", pad(x, {{1, -2, -2}}));
  EXPECT_ERROR(ShapeError, "a reflection must be shorter", pad(x, {{0, 2, 0}}, {.mode = PadMode::reflect}));
  EXPECT_ERROR(ShapeError, "an empty axis has no edge", pad(zeros({0}), {{0, 2, 0}}, {.mode = PadMode::edge}));
  EXPECT_ERROR(ShapeError, "overflows", pad(x, {{0, largest_size, 0}}));
  EXPECT_ERROR(ValueError, "pad: axes [1, -1]", pad(x, {{1, 1, 1}, {-1, 1, 1}}));
  EXPECT_ERROR(ValueError, "pad: the value 1 goes only", pad(x, {}, {.mode = PadMode::edge, .value = 1}));
  EXPECT_ERROR(ValueError, "pad: 256 is outside", pad(ints({1}, {1}, DType::u8), {}, {.value = 256}));
  EXPECT_ERROR(TypeError, "pad: the Float scalar 0.5", pad(ints({1}), {}, {.value = 0.5}));
  EXPECT_ERROR(ValueError, "repeat: the count -1", repeat(x, -1));
  EXPECT_ERROR(ValueError, "repeat: the count -1", repeat(x, ints({2, -1}), 0));
  EXPECT_ERROR(ShapeError, "repeat: counts [2] for axis 1", repeat(x, ints({2, 1}), 1));
  EXPECT_ERROR(ShapeError, "repeat: the counts add up", repeat(x, full({2}, largest_size), 0));
  EXPECT_ERROR(ShapeError, "tile: ", tile(x, {largest_size}));
  EXPECT_ERROR(ValueError, "roll: shifts [1, 2] and axes [0]", roll(x, {1, 2}, {0}));
  EXPECT_ERROR(ShapeError, "triu: [3] has fewer", triu(x.slice(0)));
  EXPECT_ERROR(ShapeError, "diag: [1, 2, 3] is neither", diag(x.unsqueeze(0)));
}

TEST(Joining, TakesAnyContainer) {
  expect_tensor(stack(meshgrid({arange(1), arange(2)}), -1), {1, 2, 2}, {0, 0, 0, 1});
}

}  // namespace
}  // namespace kiln::test
