// Tensors from C++ arrays and memory, and the shape helpers.
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(NativeArrays, CArraysGiveTheirRankKindAndDtype) {
  const int whole[2][1][2] = {{{1, 2}}, {{3, 4}}};
  static_assert(std::is_same_v<decltype(to_tensor(whole)), Tensor<3, Int>>);
  expect_type(to_tensor(whole), DType::i32, {2, 1, 2});
  expect_values(to_tensor(whole), {1, 2, 3, 4});

  const double deepest[1][1][1][2][1][1][1][1] = {{{{{{{{0.1}}}}, {{{{0.2}}}}}}}};
  expect_type(to_tensor(deepest), DType::f64, {1, 1, 1, 2, 1, 1, 1, 1});
  expect_values(to_tensor(deepest), {0.1, 0.2});

  const bool flag[1] = {true};
  static_assert(std::is_same_v<decltype(to_tensor(flag)), Tensor<1, Bool>>);
  expect_tensor(to_tensor(flag), {1}, {1});
}

TEST(NativeArrays, NestedArraysAndVectorsAreReadInRowMajorOrder) {
  const std::array<std::array<std::uint8_t, 3>, 2> arrays = {{{1, 2, 3}, {4, 5, 255}}};
  expect_type(to_tensor(arrays), DType::u8, {2, 3});
  expect_values(to_tensor(arrays), {1, 2, 3, 4, 5, 255});

  const std::vector<std::vector<std::vector<float>>> vectors = {{{1}, {2}, {3}}, {{4}, {5}, {6}}};
  expect_type(to_tensor(vectors), DType::f32, {2, 3, 1});
  expect_values(to_tensor(vectors), sequence(6, 1));

  expect_tensor(to_tensor(std::vector<std::array<double, 2>>{{1, 2}, {3, 4}}), {2, 2}, {1, 2, 3, 4});
  expect_tensor(to_tensor(std::vector<bool>{true, false, true}), {3}, {1, 0, 1});
}

TEST(NativeArrays, EmptyInputKeepsTheSizesThatItsTypeKnows) {
  expect_tensor(to_tensor(std::vector<std::array<double, 2>>{}), {0, 2}, {});
  expect_tensor(to_tensor(std::vector<std::vector<float>>(3)), {3, 0}, {});
}

TEST(NativeArrays, ToTensorAndFromSpanCopy) {
  Values source = sequence(deferred_length);
  const auto copied = to_tensor(source);
  const auto spanned = from_span(source, {1, -1});
  source[0] = 50;
  copied(1) = 60;
  spanned(0, 2) = 70;
  EXPECT_TRUE(copied(0) == 0 && spanned(0, 0) == 0 && source[1] == 1 && source[2] == 2);
  expect_type(spanned, DType::f64, {1, deferred_length});
  EXPECT_ERROR(ShapeError, "from_span", from_span(source, {2, 2}));
}

TEST(NativeArrays, RaggedInputThrows) {
  using Rows = std::vector<std::vector<float>>;
  EXPECT_ERROR(ShapeError, "to_tensor", to_tensor(Rows{{1, 2}, {3}}));
  EXPECT_ERROR(ShapeError, "to_tensor", to_tensor(Rows{{}, {1, 2}}));
  EXPECT_ERROR(ShapeError, "to_tensor", to_tensor(std::vector<Rows>{{{1, 2}, {3, 4}}, {{5}, {6, 7, 8}}}));
  EXPECT_ERROR(ShapeError, "", Tensor<2>{{1, 2}, {3}});
}

TEST(NativeArrays, BorrowedMemoryIsSharedBothWays) {
  for (const std::int64_t n : lengths) {
    Values memory = sequence(n);
    const auto x = borrow(memory.data(), {n});
    memory[0] = 8;
    EXPECT_TRUE(x(0) == 8);
    x(0) = 0;
    x += 1;
    EXPECT_TRUE(memory == sequence(n, 1));
    x.assign(x.flip(0));
    EXPECT_TRUE(memory == sequence(n, static_cast<double>(n), -1));
    EXPECT_EQ(x.buffer<double>().data(), memory.data());
  }
}

TEST(NativeArrays, BorrowTakesAnyStrides) {
  Values memory = sequence(6);
  expect_tensor(borrow(memory.data(), {3, 2}, {.strides = {1, 3}}), {3, 2}, {0, 3, 1, 4, 2, 5});
  expect_values(borrow(&memory[5], {2, 2}, {.strides = {-3, -2}}) + 1, {6, 4, 3, 1});
  const auto spread = borrow(&memory[2], {2, 2}, {.strides = {0, 1}});
  expect_values(spread, {2, 3, 2, 3});
  EXPECT_ERROR(ValueError, "overlap", spread.fill(0));
  EXPECT_ERROR(ShapeError, "borrow", borrow(memory.data(), {3, 2}, {.strides = {1}}));
  EXPECT_ERROR(ValueError, "borrow", borrow(static_cast<double*>(nullptr), {3}));
}

TEST(NativeArrays, TheOwnerLivesAsLongAsAnythingRefersToTheMemory) {
  auto memory = std::make_shared<Values>(sequence(deferred_length));
  const std::weak_ptr<Values> watcher = memory;
  auto view = borrow(memory->data(), {deferred_length}, {.owner = memory}).flip(0);
  memory.reset();
  const auto result = view + 1;
  EXPECT_FALSE(watcher.expired());
  view = {};
  EXPECT_TRUE(watcher.expired());
  expect_values(result, sequence(deferred_length, deferred_length, -1));
}

TEST(NativeArrays, ReadOnlyMemoryIsNeverWritten) {
  const Values memory = sequence(6);
  const auto x = borrow(memory.data(), {2, 3});
  const auto row = x.slice(1);
  row += 10;
  expect_values(x, {0, 1, 2, 13, 14, 15});

  const auto backwards = borrow(&memory[5], {6}, {.strides = {-1}});
  backwards(0) = -1;
  expect_values(backwards, {-1, 4, 3, 2, 1, 0});

  const auto buffered = borrow(memory.data(), {6});
  buffered.buffer<double>()[0] = 9;
  expect_values(buffered, {9, 1, 2, 3, 4, 5});
  EXPECT_TRUE(memory == sequence(6));
}

TEST(NativeArrays, ImmutableMemoryFusesAndIsNeverWritten) {
  Values memory = sequence(deferred_length);
  const auto x = borrow(memory.data(), {deferred_length}, {.immutable = true});
  const Meter meter;
  const auto y = ((x + 1) * 2 - x).eval();
  EXPECT_EQ(meter.kernels(), 1);
  EXPECT_EQ(meter.bytes_copied(), 0);
  expect_values(y, sequence(deferred_length, 2));
  x += 5;
  expect_values(x, sequence(deferred_length, 5));
  EXPECT_TRUE(memory == sequence(deferred_length));
}

TEST(NativeArrays, ElementCountIsTheProductOfTheSizes) {
  EXPECT_EQ(element_count({2, 3, 4, 5}), 120);
  EXPECT_EQ(element_count({}), 1);
  EXPECT_EQ(element_count({7, 0, 2}), 0);
  EXPECT_EQ(element_count({INT64_MAX, 1}), INT64_MAX);
}

TEST(NativeArrays, StridesAreRowMajor) {
  EXPECT_EQ(strides_for({2, 3, 4, 5}), (Strides{60, 20, 5, 1}));
  EXPECT_EQ(strides_for({9}), Strides{1});
  EXPECT_TRUE(strides_for({}).empty());
}

TEST(NativeArrays, ANegativeSizeOrAnOverflowThrows) {
  constexpr std::int64_t big = std::int64_t{1} << 32;
  EXPECT_ERROR(ShapeError, "-3", element_count({2, -3}));
  EXPECT_ERROR(ShapeError, "-3", element_count({0, -3}));
  EXPECT_ERROR(ShapeError, "-2", strides_for({-2, 3}));
  EXPECT_ERROR(ShapeError, "", element_count({big, big}));
  EXPECT_ERROR(ShapeError, "", strides_for({big, big}));
  EXPECT_ERROR(ShapeError, "", strides_for({0, big, big}));
  EXPECT_ERROR(ShapeError, "", Shape{UINT64_MAX});
  EXPECT_ERROR(ShapeError, "8", Shape{1, 1, 1, 1, 1, 1, 1, 1, 1});
}

TEST(NativeArrays, FlatIndexCountsInRowMajorOrder) {
  const Shape shape = {2, 3, 4, 5};
  Indices index = {0, 0, 0, 0};
  std::int64_t count = 0;
  do {
    ASSERT_EQ(flat_index(strides_for(shape), index), count++);
  } while (advance(index, shape));
  EXPECT_EQ(count, 120);
  EXPECT_EQ(flat_index({}, {}), 0);
  EXPECT_ERROR(ShapeError, "flat_index", flat_index({3, 1}, {1}));
  EXPECT_ERROR(ShapeError, "flat_index", flat_index({INT64_MAX, 1}, {1, 1}));
}

}  // namespace
}  // namespace kiln::test
