// Reductions along each kind of axis, on every target. Small whole numbers make each sum exact.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <tuple>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

struct Reductions {
  Values sums;
  Values largest;
  Values smallest;
  Values first_largest;
  Values first_smallest;
};

/// Over the middle axis.
Reductions reduce_by_hand(const Values& values, const Shape& shape) {
  Reductions reductions;
  for (std::int64_t i = 0; i < shape[0] * shape[2]; ++i) {
    const double* first = values.data() + i / shape[2] * shape[1] * shape[2] + i % shape[2];
    Values line;
    for (std::int64_t k = 0; k < shape[1]; ++k) line.push_back(first[k * shape[2]]);
    const auto largest = std::max_element(line.begin(), line.end());
    const auto smallest = std::min_element(line.begin(), line.end());
    reductions.sums.push_back(std::accumulate(line.begin(), line.end(), 0.0));
    reductions.largest.push_back(*largest);
    reductions.smallest.push_back(*smallest);
    reductions.first_largest.push_back(static_cast<double>(largest - line.begin()));
    reductions.first_smallest.push_back(static_cast<double>(smallest - line.begin()));
  }
  return reductions;
}

template <Kind K>
void expect_reductions(const Tensor<dynamic, K>& x, const Reductions& expected) {
  expect_values(sum(x, 1), expected.sums);
  expect_values(sum(x * 2 - x, 1), expected.sums);
  expect_values(max(x, 1), expected.largest);
  expect_values(min(x, 1), expected.smallest);
  expect_values(argmax(x, 1), expected.first_largest);
  expect_values(argmin(x + 0, 1), expected.first_smallest);
}

TEST(ReduceKernels, SumsFromRegistersEqualThoseFromMemory) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Shape& shape : {Shape{40, 256}, Shape{9, 768}, Shape{7, 1000}, Shape{3, 10'001}}) {
      const auto x = floats(uniform(element_count(shape), 1), shape, dtype);
      const auto bias = floats(uniform(shape[0], 2), {shape[0], 1}, dtype);
      on_every_target([&] {
        expect_identical(sum(square(x - bias), 1), sum(square(x - bias).eval(), 1));
        expect_identical(sum(square(x - bias)), sum(square(x - bias).eval()));
        expect_identical(sum(exp(x)), sum(exp(x).eval()));
      });
    }
  }
}

TEST(ReduceKernels, RowsAndColumnsOfEveryLength) {
  for (const Shape& shape :
       {Shape{700, 3, 1}, Shape{301, 16, 1}, Shape{50, 83, 1}, Shape{3, 2048, 1}, Shape{2, 40'001, 1},
        Shape{1, 5000, 2}, Shape{5, 33, 70}, Shape{2, 7, 4100}, Shape{2, 3001, 3}, Shape{300, 4, 5}, Shape{40, 17, 3},
        Shape{3, 250, 20}, Shape{2, 100, 63}, Shape{30, 3, 100}}) {
    SCOPED_TRACE(to_string(shape));
    const Values values = whole_numbers(element_count(shape), 1, -300, 300);
    const Reductions expected = reduce_by_hand(values, shape);
    on_every_target([&] {
      expect_reductions(floats(values, shape), expected);
      expect_reductions(floats(values, shape, DType::f64), expected);
      expect_reductions(ints(values, shape), expected);
    });
  }
}

TEST(ReduceKernels, NarrowIntegersKeepTheirSignsInTheirExtremes) {
  const Shape shape = {3, 700, 5};
  for (const auto& [dtype, low, high] : {std::tuple{DType::u8, 0, 255},
                                         {DType::i8, -128, 127},
                                         {DType::i16, -30'000, 30'000},
                                         {DType::u16, 0, 65'535},
                                         {DType::i32, -1'000'000, 1'000'000}}) {
    const Values values = whole_numbers(element_count(shape), 2, low, high);
    const Reductions expected = reduce_by_hand(values, shape);
    on_every_target([&, its_dtype = dtype] {
      const auto x = ints(values, shape, its_dtype);
      expect_values(min(x, 1), expected.smallest);
      expect_values(max(x.transpose().contiguous(), 2), expected.largest);
      EXPECT_EQ(min(x).dtype(), its_dtype);
    });
  }
}

TEST(ReduceKernels, OneSpecialElementIsFoundInEveryLane) {
  constexpr std::int64_t length = 150;
  const Values diagonal = sequence(length);
  on_every_target([&] {
    const Tensor<2, Bool> is_special = arange(length).unsqueeze(1) == arange(length);
    for (const int axis : {0, 1}) {
      expect_all(max(where(is_special, not_a_number, 1.0), axis), not_a_number);
      expect_all(min(where(is_special, not_a_number, 1.0), axis), not_a_number);
      expect_values(argmax(where(is_special, not_a_number, inf), axis), diagonal);
      expect_values(argmin(!is_special, axis), diagonal);
      expect_all(prod(where(is_special, 3.0, -1.0), axis), -3);
      expect_all(prod(where(is_special, 3, -1), axis), -3);
      expect_all(any(is_special, axis), 1);
      expect_all(all(!is_special, axis), 0);
    }
  });
}

TEST(ReduceKernels, TheExtremeOfInfinitiesIsInfinite) {
  on_every_target([] {
    for (const DType dtype : {DType::f16, DType::f32, DType::f64}) {
      for (const std::int64_t length : {3, 14, 150}) {
        const Tensor<2> x = full({length, length}, inf, {.dtype = dtype}).eval();
        for (const int axis : {0, 1}) {
          expect_all(min(x, axis), inf);
          expect_all(max(-x, axis), -inf);
        }
      }
    }
  });
}

}  // namespace
}  // namespace kiln::test
