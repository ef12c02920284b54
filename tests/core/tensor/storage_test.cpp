// Creating storage, its elements, and direct access to its memory.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <ranges>
#include <span>
#include <type_traits>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

template <class T>
void expect_created(DType dtype) {
  const AnyTensor x = create<T>(5, 10);
  expect_type(x, dtype, {5, 10});
  expect_all(x, 0);
}

TEST(Storage, CreateIsZeroedWithTheKindAndDtypeOfItsType) {
  static_assert(std::is_same_v<decltype(create<float>(5, 10)), Tensor<2>>);
  static_assert(std::is_same_v<decltype(create<std::uint8_t>(5)), Tensor<1, Int>>);
  static_assert(std::is_same_v<decltype(create<bool>(Shape{5})), Tensor<dynamic, Bool>>);
  expect_created<float>(DType::f32);
  expect_created<double>(DType::f64);
  expect_created<Float16>(DType::f16);
  expect_created<BFloat16>(DType::bf16);
  expect_created<std::int64_t>(DType::i64);
  expect_created<std::int32_t>(DType::i32);
  expect_created<std::int16_t>(DType::i16);
  expect_created<std::int8_t>(DType::i8);
  expect_created<std::uint8_t>(DType::u8);
  expect_created<std::uint16_t>(DType::u16);
  expect_created<std::uint32_t>(DType::u32);
  expect_created<std::uint64_t>(DType::u64);
  expect_created<bool>(DType::boolean);
}

TEST(Storage, CreateZeroesRecycledMemory) {
  for (const std::int64_t n : lengths) {
    std::ranges::fill(create<float>(n).buffer<float>(), 7.0F);
    expect_all(create<float>(n), 0);
  }
}

TEST(Storage, RankZeroComesFromScalarAndReductionsButNotFromCreate) {
  EXPECT_ERROR(ShapeError, "create", create<float>(Shape{}));
  EXPECT_ERROR(ShapeError, "-3", create<float>(2, -3));
  expect_tensor(scalar(2.5), {}, {2.5});
  expect_tensor(sum(ones({2, 3})), {}, {6});
}

TEST(Storage, ElementsAreReadAndWrittenOneAtATime) {
  const auto x = create<std::int32_t>(2, 3);
  x(0, 1) = 5;
  x(-1, -1) = 7;
  x(1, 0) = x(0, 1);
  x(1, 0) += 4;
  x(1, 0) -= 1;
  x(1, 0) *= -3;
  x(1, 0) /= 5;
  expect_values(x, {0, 5, 0, -5, 0, 7});
  EXPECT_TRUE(x(0, 1) == 5 && x(1, -1) == 7);

  const auto single = scalar(false);
  single() = true;
  EXPECT_TRUE(single());
}

TEST(Storage, ElementsHoldEveryValueOfTheirDtype) {
  const auto wide = create<std::uint64_t>(1);
  wide(0) = UINT64_MAX;
  EXPECT_TRUE(wide(0) == UINT64_MAX && wide(0) != -1 && wide(0) > 0);
  const auto exact = create<std::int64_t>(1);
  exact(0) = INT64_MAX - 1;
  EXPECT_EQ(exact.item<std::int64_t>(), INT64_MAX - 1);
  const auto half = create<Float16>(1);
  half(0) = 2049;
  expect_values(half, {2048});
}

TEST(Storage, EachIndexIsChecked) {
  const auto x = create<float>(2, 3);
  EXPECT_ERROR(IndexError, "2", x(2, 0));
  EXPECT_ERROR(IndexError, "3", x(0, 3) = 1);
  EXPECT_ERROR(IndexError, "-3", x(-3, 0));
  EXPECT_ERROR(IndexError, "", x(0, INT64_MIN));
  EXPECT_ERROR(IndexError, "", create<float>(0)(0));
  EXPECT_THROW(x.as<dynamic>()(0), Error);
  expect_all(x, 0);
}

TEST(Storage, FillWritesEveryElement) {
  for (const std::int64_t n : lengths) {
    const auto x = create<std::int16_t>(n, 2);
    x.fill(-9);
    expect_all(x, -9);
    x.slice(Range{}, 1).fill(4);
    expect_values(x, repeated({-9, 4}, n));
  }
}

TEST(Storage, ANumberThatTheDtypeCannotHoldIsNotWritten) {
  const auto x = create<std::uint8_t>(2);
  EXPECT_ERROR(ValueError, "256", x.fill(256));
  EXPECT_ERROR(ValueError, "-1", x(0) = -1);
  expect_all(x, 0);
}

TEST(Storage, ReshapeOfAContiguousTensorSharesBothWays) {
  const auto x = create<float>(2, 3);
  const auto flat = x.reshape({6});
  flat(4) = 7;
  x(0, 1) = 3;
  expect_values(x, {0, 3, 0, 0, 7, 0});
  expect_values(flat, {0, 3, 0, 0, 7, 0});
}

TEST(Storage, ReshapeInfersOneSize) {
  const auto x = counting({2, 3, 2});
  expect_tensor(x.reshape({4, -1}), {4, 3}, sequence(12));
  EXPECT_ERROR(ShapeError, "reshape", x.reshape({-1, -1}));
  EXPECT_ERROR(ShapeError, "reshape", x.reshape({5, -1}));
  EXPECT_ERROR(ShapeError, "reshape", zeros({0, 3}).reshape({0, -1}));
}

TEST(Storage, ReshapeToAnotherCountThrows) {
  EXPECT_ERROR(ShapeError, "[2, 3]", zeros({2, 3}).reshape({5}));
  EXPECT_ERROR(ShapeError, "", zeros({2, 3}).reshape({-2, -3}));
  EXPECT_ERROR(ShapeError, "", zeros({0}).reshape({std::int64_t{1} << 32, std::int64_t{1} << 32}));
}

TEST(Storage, CloneIsIndependentBothWays) {
  for (const std::int64_t n : lengths) {
    const auto x = counting({n});
    const auto first = x.clone();
    const auto second = x.clone();
    first.fill(-1);
    expect_values(x, sequence(n));
    x.fill(-2);
    expect_all(first, -1);
    expect_values(second, sequence(n));
  }
}

TEST(Storage, ZerosLikeKeepsShapeDtypeAndDevice) {
  const auto x = ones<Int>({2, 3}, {.dtype = DType::u16}).transpose();
  const auto like = zeros_like(x);
  expect_type(like, DType::u16, {3, 2});
  expect_all(like, 0);
  EXPECT_TRUE(like.device() == x.device() && like.is_contiguous());
}

TEST(Storage, BufferIsAContiguousRangeOverTheLiveStorage) {
  static_assert(std::ranges::contiguous_range<Buffer<float>> && std::ranges::sized_range<Buffer<const float>>);
  for (const std::int64_t n : lengths) {
    const auto x = zeros({2, n});
    const Buffer<float> row = x.slice(1).buffer<float>();
    ASSERT_EQ(std::ssize(row), n);
    std::iota(row.begin(), row.end(), 0.0F);
    expect_values(x.slice(1), sequence(n));
    expect_all(x.slice(0), 0);
    x += 1;
    x(1, 0) = -4;
    EXPECT_TRUE(row[0] == -4 && std::span(row).back() == static_cast<float>(n));
    x.assign(ones({2, n}) * 3);
    EXPECT_EQ(std::ranges::count(row, 3.0F), n);
  }
}

TEST(Storage, BufferOutlivesEveryTensor) {
  const Meter meter;
  {
    const Buffer<float> live = (counting({deferred_length}) + 1).buffer<float>();
    const Buffer<const float> snapshot = counting({deferred_length}).buffer<const float>();
    expect_all(full({deferred_length}, -1.0).eval(), -1);
    expect_values(from_span(live, {-1}), sequence(deferred_length, 1));
    expect_values(from_span(snapshot, {-1}), sequence(deferred_length));
  }
  EXPECT_EQ(meter.live_bytes(), 0);
}

TEST(Storage, BufferThrowsForAnotherDtypeOrANonContiguousView) {
  const auto x = zeros({2, 3});
  EXPECT_ERROR(TypeError, "f32", x.buffer<double>());
  EXPECT_ERROR(TypeError, "f32", x.buffer<const std::int32_t>());
  EXPECT_ERROR(ShapeError, "contiguous", x.transpose().buffer<float>());
  EXPECT_ERROR(ShapeError, "contiguous", x.flip(0).buffer<float>());
  EXPECT_TRUE(zeros({0, 3}).buffer<float>().empty());
}

TEST(Storage, ConstBufferIsASnapshotOfAnyLayout) {
  const auto x = counting({2, 3});
  const auto plain = x.buffer<const float>();
  const auto turned = x.transpose().flip(0).buffer<const float>();
  const auto spread = x.slice(1).expand({2, 3}).buffer<const float>();
  const auto live = x.buffer<float>();
  const auto while_pinned = x.buffer<const float>();
  live[3] = -1;
  x.fill(9);
  expect_values(from_span(plain, {-1}), sequence(6));
  expect_values(from_span(turned, {-1}), {2, 5, 1, 4, 0, 3});
  expect_values(from_span(spread, {-1}), {3, 4, 5, 3, 4, 5});
  expect_values(from_span(while_pinned, {-1}), sequence(6));
}

TEST(Storage, ItemAndToVectorConvert) {
  EXPECT_EQ(full({1, 1, 1}, 2.75).item<int>(), 2);
  EXPECT_EQ(scalar(true).item<double>(), 1.0);
  EXPECT_TRUE(floats({0, -0.5, 3}).to_vector<bool>() == (std::vector{false, true, true}));
  EXPECT_ERROR(ShapeError, "item", zeros({2}).item<float>());
  EXPECT_ERROR(ShapeError, "item", zeros({0}).item<float>());
}

TEST(Storage, AnImpossibleSizeThrowsAndLeavesTheLibraryUsable) {
  EXPECT_THROW((void)create<double>(std::int64_t{1} << 62).buffer<double>(), Error);
  EXPECT_ERROR(ShapeError, "", create<float>(std::int64_t{1} << 40, std::int64_t{1} << 40));
  expect_all(create<float>(3), 0);
}

}  // namespace
}  // namespace kiln::test
