// Selecting elements by indices and masks.
#include "kiln/indexing.h"

#include <gtest/gtest.h>

#include <cstdint>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/quantization.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Gather, PicksOneElementForEachIndex) {
  const auto x = counting({3, 4});
  expect_tensor(gather(x, 1, ints({3, 0, 1, 1}, {2, 2})), {2, 2}, {3, 0, 5, 5});
  expect_tensor(gather(x, -2, ints({2, 0, 1}, {1, 3})), {1, 3}, {8, 1, 6});
  expect_values(gather(x.flip(1).transpose(), 0, ints({0, 3}, {1, 2}).flip(1)), {0, 7});
  expect_tensor(gather(x, 1, zeros<Int>({3, 0})), {3, 0}, {});
}

TEST(Gather, BadIndicesAndShapesThrow) {
  const auto x = counting({3, 4});
  EXPECT_ERROR(IndexError, "4", gather(x, 1, ints({4}, {1, 1})));
  EXPECT_ERROR(IndexError, "-1", gather(x, 1, ints({-1}, {1, 1})));
  EXPECT_ERROR(IndexError, "gather", gather(x, 2, ints({0}, {1, 1})));
  EXPECT_ERROR(IndexError, "gather", gather(zeros({0}), 0, ints({0})));
  EXPECT_ERROR(ShapeError, "gather", gather(x, 1, zeros<Int>({4, 1})));
  EXPECT_ERROR(ShapeError, "gather", gather(x, 1, ints({0})));
}

TEST(Take, TheAxesOfTheIndicesReplaceTheAxis) {
  const auto x = counting({3, 2});
  expect_tensor(take(x, 0, ints({2, -3, 2})), {3, 2}, {4, 5, 0, 1, 4, 5});
  expect_tensor(take(x, -1, ints({1, 0}, {2, 1})), {3, 2, 1}, {1, 0, 3, 2, 5, 4});
  expect_tensor(take(x.flip(0), 0, scalar(0)), {2}, {4, 5});
  expect_tensor(take(x, 0, zeros<Int>({0})), {0, 2}, {});
}

TEST(Take, BadIndicesThrow) {
  const auto x = counting({3, 2});
  EXPECT_ERROR(IndexError, "3", take(x, 0, ints({0, 3})));
  EXPECT_ERROR(IndexError, "-4", take(x, 0, ints({-4})));
  EXPECT_ERROR(IndexError, "take", take(x, 0, full({1}, UINT64_MAX, {.dtype = DType::u64})));
  EXPECT_ERROR(IndexError, "take", take(zeros({3, 0}), 0, ints({3})));
}

TEST(Take, AndGatherWorkForEveryDtypeOfValuesAndIndices) {
  for (const DType dtype : int_dtypes) {
    const auto values = ints({10, 20, 30}, {3}, dtype);
    const auto indices = ints({2, 0}, {2}, dtype);
    expect_identical(take(values, 0, indices), ints({30, 10}, {2}, dtype));
    expect_identical(gather(values, 0, indices), ints({30, 10}, {2}, dtype));
  }
  for (const DType dtype : float_dtypes) {
    expect_identical(take(counting({3}, dtype), 0, ints({2})), floats({2}, {1}, dtype));
  }
  expect_values(take(arange(3) > 1, 0, ints({2, 0})), {1, 0});
}

TEST(Take, AndGatherReverseLongAxes) {
  for (const std::int64_t n : lengths) {
    const auto x = counting({n, 3}) + 1;
    const auto reverse = arange(n).flip(0);
    expect_identical(take(x, 0, reverse), x.flip(0));
    expect_identical(take(x.transpose(), 1, reverse), x.flip(0).transpose());
    expect_identical(gather(x, 0, reverse.unsqueeze(1).expand({n, 3})), x.flip(0));
  }
}

TEST(Take, AndGatherFindABadIndexAnywhere) {
  for (const std::int64_t n : lengths) {
    const auto indices = zeros<Int>({n});
    indices(n - 1) = INT64_MAX;
    EXPECT_ERROR(IndexError, "gather: index 9223372036854775807", gather(ones({2}), 0, indices));
    EXPECT_ERROR(IndexError, "take: index 9223372036854775807", take(ones({2, 8}), 0, indices));
    indices(n - 1) = INT64_MIN;
    EXPECT_ERROR(IndexError, "take: index -9223372036854775808", take(ones({2}), 0, indices));
  }
}

TEST(Take, ReachesIndicesPastTwoToThe31) {
  const auto x = counting({2, 1}).expand({2, 1LL << 33});
  expect_values(take(x, 1, ints({0x1p33 - 1, -0x1p33})), {0, 0, 1, 1});
  expect_values(gather_nd(x, ints({1, 0x1p32})), {1});
}

TEST(GatherNd, AddressesLeadingAxesOfAnyLayout) {
  const auto x = counting({2, 3, 2});
  expect_tensor(gather_nd(x, ints({1, -1, 0, 1}, {2, 2})), {2, 2}, {10, 11, 2, 3});
  expect_tensor(gather_nd(x, ints({1, 0, 1})), {}, {7});
  expect_tensor(gather_nd(x, zeros<Int>({0, 1})), {0, 3, 2}, {});
  for (const auto& view : {x.flip({0, 2}), x.permute({2, 0, 1}).flip(1), x.slice(Range{1}, Range{.step = -2})}) {
    expect_identical(gather_nd(view, nonzero(view >= 0)), view.flatten());
  }
  EXPECT_ERROR(IndexError, "gather_nd: index 3", gather_nd(x, ints({0, 3})));
  EXPECT_ERROR(ShapeError, "gather_nd: indices [4] into [2, 3, 2]", gather_nd(x, ints({0, 0, 0, 0})));
}

TEST(GatherNd, CopiesOnlyWhatItSelects) {
  const auto x = counting({300, 300}).transpose();
  const Meter meter;
  expect_values(gather_nd(x, ints({1, 2})), {601});
  EXPECT_LT(meter.elements(), 100);
}

TEST(Nonzero, ListsIndicesInRowMajorOrder) {
  expect_tensor(nonzero(floats({0, not_a_number, -0.0, 2}, {2, 2})), {2, 2}, {0, 1, 1, 1});
  expect_tensor(nonzero(scalar(3)), {1, 0}, {});
  expect_tensor(nonzero(scalar(false)), {0, 0}, {});
  expect_tensor(nonzero(zeros({2, 3})), {0, 2}, {});
  expect_tensor(nonzero(zeros({2, 0, 1})), {0, 3}, {});
  for (const std::int64_t n : lengths) {
    const auto x = arange(n * 6).reshape({2, n, 3});
    for (const int step : {1, 5, 9001}) {
      const auto expected = arange(0, n * 6, step);
      expect_identical(gather_nd(x, nonzero(x % step == 0)), expected);
      expect_identical(mask_select(x, x % step == 0), expected);
    }
  }
}

TEST(MaskSelect, Broadcasts) {
  expect_values(mask_select(counting({2, 3}).flip(1), ints({1, 0, 1}) == 1), {2, 0, 5, 3});
  EXPECT_ERROR(ShapeError, "mask_select: [2, 3] and the mask [2]", mask_select(counting({2, 3}), ones<Bool>({2})));
}

TEST(Embedding, GivesThePaddingRowNoGradient) {
  const auto weight = counting({3, 2}).require_grad();
  const auto rows = embedding(ints({2, 1, 2, 0}, {2, 2}), weight, {.padding_index = -2});
  expect_tensor(rows, {2, 2, 2}, {4, 5, 2, 3, 4, 5, 0, 1});
  expect_values(backward(sum(rows) + sum(weight), {.keep_graph = true})[weight], {2, 2, 1, 1, 3, 3});
  const auto slope = backward(sum(rows * rows), {.differentiable = true})[weight];
  expect_values(slope, {0, 2, 0, 0, 16, 20});
  expect_values(backward(sum(slope))[weight], {2, 2, 0, 0, 4, 4});
}

TEST(Embedding, BadArgumentsThrow) {
  const auto weight = counting({3, 2});
  EXPECT_ERROR(IndexError, "embedding: index -1", embedding(ints({-1}), weight));
  EXPECT_ERROR(IndexError, "embedding: index 3", embedding(ints({0}), weight, {.padding_index = 3}));
  EXPECT_ERROR(ShapeError, "embedding: the weight is [6]", embedding(ints({0}), counting({6})));
}

TEST(Embedding, TouchesNoMoreOfTheTableThanItMust) {
  const auto table = floats(uniform(1000 * 64, 1), {1000, 64});
  const auto indices = ints(whole_numbers(300, 2, 0, 9));
  const auto codes = quantize(table, Scheme::int8_affine()).eval();
  const auto expected = take(dequantize(codes), 0, indices);
  const Meter lookup;
  const auto rows = embedding(indices, codes).eval();
  EXPECT_LT(lookup.elements(), table.size());
  expect_identical(rows, expected);

  // The gradient is dense, so it is zeroed once.
  const auto weight = table.to(DType::bf16).eval().require_grad();
  const auto loss = sum(embedding(indices, weight, {.padding_index = 0}));
  const Meter pass;
  backward(loss)[weight].eval();
  EXPECT_LT(pass.elements() + pass.bytes_copied(), table.size() * 3 / 2);
}

}  // namespace
}  // namespace kiln::test
