// Sorting, and what builds on it.
#include "kiln/sorting.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/indexing.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

/// The indices of a stable sort of each row.
Values stable_order(const Values& values, std::int64_t length, bool descending) {
  Values order;
  for (const double* row = values.data(); row != values.data() + values.size(); row += length) {
    std::vector<int> indices(static_cast<std::size_t>(length));
    std::iota(indices.begin(), indices.end(), 0);
    std::stable_sort(indices.data(), indices.data() + length, [&](int a, int b) {
      if (descending) std::swap(a, b);
      return row[a] < row[b] || (std::isnan(row[b]) && !std::isnan(row[a]));
    });
    order.insert(order.end(), indices.begin(), indices.end());
  }
  return order;
}

/// Values with many ties and every special one. In f64 some differ only in bits that do not fit beside an index.
Values awkward_to_sort(std::int64_t count, DType dtype) {
  const Values special = {0.0, -0.0, inf, -inf, not_a_number, -not_a_number, 0x1p-149, -0x1p-149};
  Values values = whole_numbers(count, 7, -200, 200);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i % 11 == 3) values[i] = special[i / 11 % special.size()];
    if (dtype == DType::f64 && i % 3 == 0) values[i] = 1 + values[i] * 0x1p-52;
  }
  return values;
}

void expect_stable_order(const Values& values, std::int64_t length, DType dtype, bool descending,
                         const std::function<void(const std::function<void()>&)>& under) {
  const auto x = floats(values, {-1, length}, dtype);
  const auto expected = ints(stable_order(values, length, descending), x.shape());
  under([&] {
    expect_identical(argsort(x, 1, {.descending = descending}), expected);
    for (const std::int64_t k : {std::int64_t{1}, std::int64_t{10}, length / 8, length / 2}) {
      if (k <= length) expect_identical(topk(x, k, 1, {.largest = descending}).indices, expected.narrow(1, 0, k));
    }
  });
}

TEST(Sort, IsStableAtEveryLengthOnEveryTarget) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const std::int64_t length : {1, 2, 9, 17, 64, 65, 300, 1025}) {
      for (const bool descending : {false, true}) {
        expect_stable_order(awkward_to_sort(length * (2200 / length), dtype), length, dtype, descending,
                            on_every_target);
      }
    }
  }
}

TEST(Sort, ALongRowDoesNotDependOnTheThreadCount) {
  const auto on_some_threads = [](const std::function<void()>& body) {
    for (const int threads : {1, 5}) {
      const ThreadCount scope(threads);
      body();
    }
  };
  constexpr std::int64_t length = 270'001;
  expect_stable_order(awkward_to_sort(length, DType::f64), length, DType::f64, false, on_some_threads);
  expect_stable_order(uniform(length, 3), length, DType::f32, true, on_some_threads);
}

TEST(Sort, KeepsTheBitsOfItsValues) {
  const auto [values, indices] = sort(floats({0.0, not_a_number, -0.0, -1, 0.0}));
  expect_identical(values, floats({-1, 0.0, -0.0, 0.0, not_a_number}));
  expect_values(indices, {3, 0, 2, 4, 1});
}

TEST(Sort, OrdersEveryDtypeOverItsWholeRange) {
  for (const DType dtype : int_dtypes)
    expect_identical(sort(ints({9, 0, 127}, {3}, dtype)).values, ints({0, 9, 127}, {3}, dtype));
  for (const DType dtype : float_dtypes)
    expect_identical(topk(floats({1, -2, 3}, {3}, dtype), 2).values, floats({3, 1}, {2}, dtype));
  expect_values(argsort(Tensor<1, Int>{INT64_MAX, 1, INT64_MIN + 1, INT64_MAX - 1, 0, INT64_MIN}), {5, 2, 4, 1, 3, 0});
  expect_values(argsort(Tensor<1, Int>({UINT64_MAX, 1, UINT64_MAX - 1, 0}, {.dtype = DType::u64})), {3, 1, 2, 0});
  expect_values(argsort(ints({1, 0, 1, 0}) == 1), {1, 3, 0, 2});
}

TEST(Sort, WorksAlongAnyAxisOfAnyLayout) {
  for (const std::int64_t n : lengths) {
    const auto x = counting({n, 2});
    const auto sorted = sort(x.flip(0), 0).values;
    expect_identical(sorted, x);
    EXPECT_TRUE(sorted.is_contiguous());
    expect_identical(topk(x.transpose(), 3).values, x.flip(0).narrow(0, 0, 3).transpose());
    expect_values(topk(ones({1}).expand({n}), 3).indices, {0, 1, 2});
  }
  expect_tensor(sort(zeros({2, 0})).indices, {2, 0}, {});
  expect_tensor(topk(zeros({2, 3}), 0).values, {2, 0}, {});
}

TEST(Sort, BadArgumentsThrow) {
  const auto x = counting({2, 3});
  EXPECT_ERROR(IndexError, "sort: ", sort(x, 2));
  EXPECT_ERROR(IndexError, "argsort", argsort(counting({})));
  EXPECT_ERROR(ValueError, "topk: k is 4, but axis -1 of [2, 3] allows 0 to 3", topk(x, 4));
  EXPECT_ERROR(ValueError, "topk: k is -1", topk(x, -1, 0));
  EXPECT_ERROR(IndexError, "median", median(x, 2));
  EXPECT_ERROR(ValueError, "median", median(x, {1, -1}));
  EXPECT_ERROR(ShapeError, "searchsorted: [3, 3] in [2, 3]", searchsorted(x, counting({3, 3})));
  EXPECT_ERROR(ShapeError, "searchsorted", searchsorted(counting({}), x));
  EXPECT_ERROR(TypeError, "searchsorted", searchsorted(ints({1}), ints({1}, {1}, DType::u64)));
}

TEST(Median, IsNumpys) {
  const auto x = floats({5, 1, 4, 2, 8, 0}, {2, 3});
  expect_tensor(median(x), {}, {3});
  expect_tensor(median(x, keepdim), {1, 1}, {3});
  expect_tensor(median(x, 1), {2}, {4, 2});
  expect_tensor(median(x, 0, keepdim), {1, 3}, {3.5, 4.5, 2});
  expect_tensor(median(counting({2, 3, 2}), {2, 0}), {3}, {3.5, 5.5, 7.5});
  expect_tensor(median(x, Axes{}), {2, 3}, {5, 1, 4, 2, 8, 0});
  expect_tensor(median(scalar(3.0)), {}, {3});
  expect_tensor(median(zeros({2, 0}), 1), {2}, {not_a_number, not_a_number});
  expect_tensor(median(zeros({2, 0}), 0), {0}, {});
}

TEST(Median, PropagatesNanAndDoesNotOverflow) {
  expect_values(median(floats({0x1p127, 0x1p127, 0x1p-149, 0x1p-149, -inf, inf, 1, inf}, {4, 2}), 1),
                {0x1p127, 0x1p-149, not_a_number, inf});
  for (const std::int64_t n : lengths) {
    for (const std::int64_t length : {n, n + 1}) {
      const auto x = counting({2, length});
      x(1, 2) = not_a_number;
      expect_values(median(x.flip(1), 1), {static_cast<double>(length - 1) / 2, not_a_number});
    }
  }
}

TEST(Median, SharesItsGradientBetweenTheMiddleTwo) {
  const auto x = floats({9, 2, 1, 4}).require_grad();
  expect_values(backward(median(x))[x], {0, 0.5, 0, 0.5});
}

TEST(SearchSorted, UsesTheOrderOfSort) {
  const auto sorted = floats({-inf, -0.0, 0.0, 2, 2, not_a_number});
  for (const std::int64_t n : lengths) {
    const auto values = floats(repeated({0.0, 2, -inf, inf, not_a_number}, n));
    expect_values(searchsorted(sorted, values), repeated({1, 3, 0, 5, 5}, n));
    expect_values(searchsorted(sorted, values, {.right = true}), repeated({3, 5, 1, 5, 6}, n));
    expect_identical(searchsorted(counting({n}), counting({n}).flip(0)), arange(n).flip(0));
  }
  expect_tensor(searchsorted(counting({2, 3}), floats({2, 2}, {2, 1})), {2, 1}, {2, 0});
  expect_tensor(searchsorted(zeros({0}), scalar(1.0)), {}, {0});
}

TEST(Unique, GivesValuesInverseAndCounts) {
  for (const std::int64_t n : lengths) {
    const auto x = ints(repeated({7, -1, 7, 3}, n), {n, 4}, DType::i8);
    const auto [values, inverse, counts] = unique(x);
    expect_identical(values, ints({-1, 3, 7}, {3}, DType::i8));
    expect_identical(take(values, 0, inverse), x);
    expect_identical(counts, ints({1, 1, 2}) * n);
  }
  expect_values(unique(floats({not_a_number, 0.0, -0.0, not_a_number})).counts, {2, 1, 1});
  expect_tensor(unique(scalar(true)).inverse, {}, {0});
  expect_tensor(unique(zeros({2, 0})).inverse, {2, 0}, {});
}

TEST(Sorting, TakesOptionsWithoutAnAxis) {
  const Tensor<dynamic> x = floats({2, 3, 1});
  expect_values(sort(x, {.descending = true}).values, {3, 2, 1});
  expect_values(argsort(x, {.descending = true}), {1, 0, 2});
  expect_values(topk(x, 1, {.largest = false}).values, {1});
}

}  // namespace
}  // namespace kiln::test
