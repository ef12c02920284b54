// Histograms and bincount. The counts are NumPy's.
#include "kiln/histogram.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <type_traits>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

Tensor<1> tenths(int first, int last, DType dtype) {
  return (arange(first, last + 1).to<Float>(DType::f64) / 10).to(dtype);
}

TEST(Histogram, RoundsItsEdgesAsNumpyDoes) {
  expect_values(histogram(tenths(0, 10, DType::f32)).counts, {1, 1, 1, 1, 1, 1, 1, 1, 2, 1});
  expect_values(histogram(tenths(0, 10, DType::f32), 10, {.range = {{0, 1}}}).counts, {1, 1, 1, 1, 1, 1, 1, 1, 1, 2});
  expect_values(histogram(tenths(0, 10, DType::f64)).counts, {1, 1, 2, 0, 1, 2, 1, 0, 1, 2});
  expect_values(histogram(tenths(3, 23, DType::f32), 20).counts,
                {1, 1, 1, 2, 0, 2, 0, 1, 1, 1, 2, 0, 2, 0, 1, 2, 0, 2, 0, 2});
}

TEST(Histogram, CountsNothingBeyondItsEdges) {
  for (const DType dtype : float_dtypes) {
    const auto x = floats({-inf, 1, 2, not_a_number, 5, inf}, {2, 3}, dtype).transpose();
    const auto [counts, edges] = histogram(x, 2);
    expect_values(counts, {2, 1});
    expect_values(edges, {1, 3, 5});
    expect_values(histogram(x, 2, {.range = {{2, 4}}}).counts, {1, 0});
    expect_values(histogram(x, floats({-inf, 2, inf})).counts, {2, 3});
  }
}

TEST(Histogram, FindsARangeForAnyValues) {
  expect_values(histogram(floats({3, 3}), 2).edges, {2.5, 3, 3.5});
  expect_values(histogram(floats({}, {0}), 2).edges, {0, 0.5, 1});
  expect_values(histogram(floats({not_a_number}), 2).counts, {0, 0});
  expect_values(histogram(floats({-3e38F, 3e38F}), 2).edges, {-3e38F, 0, 3e38F});
  expect_values(histogram(floats({-1.5e308, 1.5e308}, {2}, DType::f64), 2).edges, {-1.5e308, 0, 1.5e308});
}

TEST(Histogram, ComparesIntegersExactly) {
  expect_values(histogram(ints({1, 2, 2, 3, 5, 9}), ints({1, 2, 2, 5})).counts, {1, 0, 4});
  constexpr std::int64_t big = std::int64_t{1} << 62;
  expect_values(histogram(Tensor<1, Int>{0, 1, 1, 3} + big, Tensor<1, Int>{0, 1, 2} + big).counts, {1, 2});
  expect_type(histogram(ints({0, 255}, {2}, DType::u8), 4).edges, DType::f64, {5});
  expect_values(histogram(floats({0.5, 1.5, 1.75}), arange(3)).counts, {1, 2});
}

TEST(Histogram, AddsWeightsAndGivesADensity) {
  const Tensor<1> x = {1, 2, 2, 4, not_a_number};
  const Tensor<1> weights = Tensor<1>{2, 1, 1, 4, not_a_number}.require_grad();
  const Histogram<Float> weighted = histogram(x, Tensor<1>{0, 2, 8}, weights);
  expect_values(weighted.counts, {2, 6});
  expect_values(weighted.density(), {0.125, 0.125});
  expect_values(backward(sum(weighted.counts * Tensor<1>{3, 5}))[weights], {3, 5, 5, 5, 0});
  expect_values(histogram(x, Tensor<1, Int>{0, 2, 8}).density(), {0.125, 0.125});
  static_assert(std::is_same_v<decltype(histogram(AnyTensor(x)).counts), AnyTensor>);
  // Added one by one in f32, the small weights would be lost.
  expect_values(histogram(zeros({3}), 1, floats({0x1p24, 1, 1})).counts, {0x1p24 + 2});
}

TEST(Histogram, RefusesBadBins) {
  const auto x = floats({1, 2});
  EXPECT_ERROR(ValueError, "histogram: 0 bins", histogram(x, 0));
  EXPECT_ERROR(ValueError, "the range 2 to 1 must be finite and ascending", histogram(x, 2, {.range = {{2, 1}}}));
  EXPECT_ERROR(ValueError, "do not have distinct finite edges in f32", histogram(floats({1e8, 1e8 + 8}), 4));
  EXPECT_ERROR(ValueError, "must not decrease or be NaN", histogram(x, floats({0, not_a_number})));
  EXPECT_ERROR(ValueError, "a bin needs two", histogram(x, floats({0})));
  EXPECT_ERROR(ValueError, "and not with edges", histogram(x, x, {.range = {{0, 1}}}));
  EXPECT_ERROR(ShapeError, "edges of a histogram are a vector", histogram(x, floats({0, 1}, {1, 2})));
  EXPECT_ERROR(ShapeError, "histogram: weights [1] for [2]", histogram(x, 2, floats({1})));
}

TEST(Bincount, CountsEachValue) {
  for (const DType dtype : int_dtypes) expect_values(bincount(ints({3, 0, 3, 1}, {2, 2}, dtype)), {1, 1, 0, 2});
  expect_values(bincount(ints({1}), {.min_length = 3}), {0, 1, 0});
  expect_tensor(bincount(ints({}, {0})), {0}, {});
  expect_identical(bincount(ints({1, 1}), floats({0.5, 2}, {2}, DType::f16)), floats({0, 2.5}, {2}, DType::f16));
  expect_identical(bincount(ints({0, 0}), ints({100, 100}, {2}, DType::i8)), ints({200}));
  EXPECT_ERROR(ValueError, "bincount: the elements run from -1 to 2", bincount(ints({2, -1})));
  EXPECT_ERROR(ValueError, "min_length is -1", bincount(ints({2}), {.min_length = -1}));
}

}  // namespace
}  // namespace kiln::test
