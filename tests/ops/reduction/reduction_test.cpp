// Reductions: their axes, dtypes, edge cases and accuracy.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Reduction, TakesAllAxesOneOrAList) {
  const auto x = counting({2, 3, 2});
  expect_tensor(sum(x), {}, {66});
  expect_tensor(sum(x, keepdim), {1, 1, 1}, {66});
  expect_tensor(sum(x, -2), {2, 2}, {6, 9, 24, 27});
  expect_tensor(sum(x, {2, 0}), {3}, {14, 22, 30});
  expect_tensor(mean(x, {0, -1}, keepdim), {1, 3, 1}, {3.5, 5.5, 7.5});
  expect_tensor(prod(x, 2), {2, 3}, {0, 6, 20, 42, 72, 110});
  expect_tensor(max(x, {0, 1}), {2}, {10, 11});
  expect_tensor(min(x, 1, keepdim), {2, 1, 2}, {0, 1, 6, 7});
  expect_tensor(all(x, 2), {2, 3}, {0, 1, 1, 1, 1, 1});
  expect_tensor(any(x > 9, {0, 2}), {3}, {0, 0, 1});
  expect_tensor(sum(x, Axes{}), {2, 3, 2}, sequence(12));
  expect_tensor(max(scalar(3)), {}, {3});
}

TEST(Reduction, BadAxesThrow) {
  const auto x = counting({2, 3});
  EXPECT_ERROR(IndexError, "mean", mean(x, -3));
  EXPECT_ERROR(IndexError, "argmax", argmax(x, 2));
  EXPECT_THROW((void)sum(x, {1, -1}), Error);
}

TEST(Reduction, IntegerSumsAndProductsWiden) {
  for (const DType dtype : int_dtypes) {
    const DType wide = dtype == DType::u64 ? DType::u64 : DType::i64;
    const auto x = ints(repeated({100}, deferred_length), {-1}, dtype);
    expect_identical(sum(x), ints({100 * deferred_length}, {}, wide));
    expect_identical(prod(x.narrow(0, 0, 7)), ints({1e14}, {}, wide));
    expect_identical(max(x), ints({100}, {}, dtype));
  }
  expect_identical(sum(ones<Bool>({300})), scalar(300));
  EXPECT_EQ(sum(Tensor<1, Int>{INT64_MAX - 5, 2}).item<std::int64_t>(), INT64_MAX - 3);
  expect_values(argmax(Tensor<1, Int>({1, UINT64_MAX - 1, UINT64_MAX}, {.dtype = DType::u64})), {2});
}

TEST(Reduction, HalfPrecisionAccumulatesWiderAndRoundsOnce) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    expect_identical(sum(ones({8192, 2}, {.dtype = dtype}), 0), floats({8192, 8192}, {2}, dtype));
    expect_identical(mean(full({8192}, 1024.0, {.dtype = dtype})), floats({1024}, {}, dtype));
  }
}

TEST(Reduction, NoElementsGiveTheIdentityOrAnError) {
  const auto x = zeros({0, 2});
  expect_values(sum(x, 0), {0, 0});
  expect_values(prod(x, 0), {1, 1});
  expect_values(mean(x), {not_a_number});
  expect_values(any(x), {0});
  expect_values(all(x), {1});
  expect_tensor(max(x, 1), {0}, {});
  EXPECT_ERROR(ShapeError, "max", max(x, 0));
  EXPECT_ERROR(ShapeError, "min", min(x));
  EXPECT_ERROR(ShapeError, "argmin", argmin(x, 0));
}

TEST(Reduction, TheFirstNanWins) {
  on_every_target([] {
    for (const std::int64_t n : {1, 1001, 30'001}) {
      const auto x = floats(repeated({2, 8, not_a_number, 9, not_a_number}, n));
      for (const auto& rows : {x.unsqueeze(0), x.view(Shape{n, 5})}) {
        expect_all(max(rows, 1), not_a_number);
        expect_all(min(rows.transpose().contiguous(), 0), not_a_number);
        expect_all(argmax(rows, 1), 2);
        expect_all(argmin(rows, 1), 2);
        expect_all(argmax(rows.transpose().contiguous(), 0), 2);
      }
    }
  });
}

TEST(Reduction, ArgmaxGivesTheFirstTieInRowMajorOrder) {
  for (const std::int64_t n : lengths) {
    const auto x = full({2, n}, -inf);
    expect_values(argmax(x), {0});
    expect_values(max(x), {-inf});
    x(0, n - 1) = 3;
    x(1, 1) = 3;
    expect_values(argmax(x), {static_cast<double>(n - 1)});
    expect_values(argmax(x.transpose()), {3});
    expect_values(argmin(-x.flip(1), 1), {0, static_cast<double>(n - 2)});
  }
}

TEST(Reduction, OverAStridedView) {
  for (const std::int64_t n : lengths) {
    const auto x = (counting({3, 5}) + 1).expand({n, 3, 5}).contiguous();
    expect_values(sum(x.transpose().narrow(1, 0, 3), 1), repeated({6, 21, 36}, n));
  }
  expect_values(sum((counting({3, 5}) + 1).transpose().narrow(0, 0, 3), 0), {6, 21, 36});
}

TEST(Reduction, OverANegativeStride) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto x = counting({4, 1024, 16}, dtype);
    expect_values(sum(x.flip(0), 1).slice(Range{}, 0), {58712064, 41934848, 25157632, 8380416});
  }
}

TEST(Reduction, ALongMeanDoesNotStall) { expect_values(mean(ones({17'000'000, 2}), 0), {1, 1}); }

TEST(Reduction, AMeanHoldsWhereItsSumOverflows) {
  expect_values(mean(floats({2e38, 2e38})), {2e38F});
  expect_values(mean(full({3}, 0x1.fffffeP127)), {0x1.fffffeP127});
  expect_values(mean(floats({-3e38, -3e38, inf})), {inf});
  for (const auto& [dtype, huge, tiny] : {std::tuple(DType::f32, 0x1p127, 0x1p-149),
                                          {DType::bf16, 0x1p127, 0x1p-133},
                                          {DType::f64, 0x1p1023, 0x1p-1074}}) {
    for (const std::int64_t n : {std::int64_t{3}, deferred_length}) {
      // The tiny values beside them keep their digits.
      const Values means = {huge, -huge, tiny};
      const auto x = floats(repeated(means, n), {n, 3}, dtype);
      expect_values(mean(x, 0), means);
      expect_values(mean(-x.transpose().contiguous(), 1), {-huge, huge, -tiny});
      expect_values(mean(x.unsqueeze(0).expand({2, n, 3}), 0), repeated(means, n));
    }
  }
}

TEST(Reduction, ASumHoldsWhereAPartOfItOverflows) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU is not asked whether the sum has overflowed";
  for (const auto& [dtype, huge] : {std::pair(DType::f32, 0x1p127), {DType::bf16, 0x1p127}, {DType::f64, 0x1p1023}}) {
    for (const Values& terms : {Values{huge, huge, -huge}, {huge, -huge, huge}, {-huge, huge, huge}}) {
      const auto x = floats(terms, {3}, dtype).as<1>();
      expect_values(sum(x), {huge});
      expect_values(dot(x, ones_like(x)), {huge});
      expect_all(sum(x.unsqueeze(1).expand({3, deferred_length}), 0), huge);
      expect_values(sum(abs(x)), {inf});
    }
    expect_values(sum(floats({-huge, -huge, -huge, inf}, {4}, dtype)), {inf});
  }
}

TEST(Reduction, AMeanReadsItsPendingOperandOnce) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU is not asked whether the sum has overflowed";
  const auto x = counting({deferred_length});
  const Meter meter;
  mean(square(x - 1)).eval();
  EXPECT_EQ(meter.elements(), x.size());
}

TEST(Reduction, SumsAreAccurateAlongEveryAxis) {
  constexpr std::int64_t n = 300'007;
  const auto x = full({n, 3}, 0.1).eval();
  const Values expected = repeated({static_cast<double>(0.1F) * n}, 3);
  on_every_target([&] {
    expect_near(sum(x, 0), expected, 2e-6);
    expect_near(sum(x.transpose(), 1), expected, 2e-6);
    expect_near(sum(x.view({3, n}), 1), expected, 2e-6);
  });
}

TEST(Reduction, CountsPastTwoToThe31) {
  const auto x = scalar(1, {.dtype = DType::u8}).expand({65536, 32769});
  EXPECT_EQ(x.size(), 2'147'549'184);
  EXPECT_TRUE(x(65535, 32768) == 1);
  expect_values(sum(x), {2'147'549'184});
}

}  // namespace
}  // namespace kiln::test
