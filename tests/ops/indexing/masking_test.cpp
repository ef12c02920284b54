// Selecting by masks, by membership of a set, and by indices that broadcast.
#include "kiln/masking.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <type_traits>

#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/complex.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/indexing.h"
#include "kiln/sets.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(SelectRows, TakesAMaskOverTheLeadingAxes) {
  const Tensor<3> x = counting({2, 2, 2}).as<3>().require_grad();
  const Tensor<2, Bool> mask = {{false, true}, {true, false}};
  const Tensor<2> rows = select_rows(x, mask);
  expect_tensor(rows, {2, 2}, {2, 3, 4, 5});
  expect_values(backward(sum(rows))[x], {0, 0, 1, 1, 1, 1, 0, 0});
  expect_tensor(select_rows(x.swap_dims(0, 1), mask), {2, 2}, {4, 5, 2, 3});
  expect_tensor(select_rows(x, mask.slice(0)), {1, 2, 2}, {4, 5, 6, 7});
  expect_tensor(select_rows(x, x > 5), {2}, {6, 7});
  expect_tensor(select_rows(x, scalar(false)), {0, 2, 2, 2}, {});
  expect_tensor(select_rows(zeros({2, 0}), mask.slice(0)), {1, 0}, {});
  static_assert(std::is_same_v<decltype(select_rows(x, floats({1}) > 0)), Tensor<dynamic>>);
  expect_values(as_real(select_rows(make_complex(floats({1, 2}), 7), mask.slice(0))), {2, 7});
  EXPECT_ERROR(ShapeError, "select_rows: [2, 2, 2] and the mask [1]", select_rows(x, Tensor<1, Bool>{true}));
}

TEST(Compress, TakesAMaskAlongOneAxis) {
  const Tensor<2, Int> x = {{1, 2, 3}, {4, 5, 6}};
  const Tensor<1, Bool> mask = {true, false, true};
  expect_tensor(compress(x, -1, mask), {2, 2}, {1, 3, 4, 6});
  EXPECT_ERROR(ShapeError, "compress: [2, 3] and the mask [3]: the mask must be a vector as long as axis 0",
               compress(x, 0, mask));
  EXPECT_ERROR(ShapeError, "compress: [2, 3] and the mask [1, 3]", compress(x, 1, floats({1, 1, 1}, {1, 3}) > 0));
}

TEST(CountNonzero, CountsNanButNotNegativeZero) {
  const auto x = floats({0, -0.0, not_a_number, 2}, {2, 2});
  expect_identical(count_nonzero(x), ints({2}, {}));
  expect_tensor(count_nonzero(x, {1}, keepdim), {2, 1}, {0, 2});
  expect_values(count_nonzero(make_complex(floats({0, 0, 1}), floats({0, 1, 0}))), {2});
  EXPECT_ERROR(IndexError, "count_nonzero", count_nonzero(x, 2));
}

TEST(Isin, ComparesAsEqualDoes) {
  for (const DType dtype : float_dtypes) {
    const auto x = floats({-0.0, not_a_number, inf, 3, 9, -5}, {2, 3}, dtype);
    expect_tensor(isin(x, floats({not_a_number, 3, 0, inf, 3})), {2, 3}, {1, 0, 1, 1, 0, 0});
    expect_all(isin(x, floats({}, {0})), 0);
  }
  const Tensor<1, Int> huge({UINT64_MAX, UINT64_MAX - 1}, {.dtype = DType::u64});
  expect_values(isin(huge, huge.slice(1)), {0, 1});
  expect_values(isin(ints({1, 255}, {2}, DType::u8), ints({-1, 257, 1})), {1, 0});
  expect_values(isin(Tensor<1, Bool>{true, false}, Tensor<1, Bool>{false}), {0, 1});
  expect_values(isin(ints({1, 2}), 2), {0, 1});
  expect_tensor(isin(2, ints({1, 2})), {}, {1});
  EXPECT_ERROR(TypeError, "isin: i64 and f32 are of different kinds", isin(AnyTensor(ints({1})), floats({1})));
}

TEST(Isin, TakesIntegersOfAnyRange) {
  const Tensor<1, Int> x = {INT64_MIN, INT64_MIN + 1, -1, 0, 2, INT64_MAX - 1, INT64_MAX};
  expect_values(isin(x, Tensor<1, Int>{2, -1, 2}), {0, 0, 1, 0, 1, 0, 0});
  expect_values(isin(x, Tensor<1, Int>{INT64_MAX, INT64_MAX - 2}), {0, 0, 0, 0, 0, 0, 1});
  expect_values(isin(x, Tensor<1, Int>{INT64_MIN + 1}), {0, 1, 0, 0, 0, 0, 0});
  expect_values(isin(x, Tensor<1, Int>{INT64_MIN, INT64_MAX}), {1, 0, 0, 0, 0, 0, 1});
  expect_tensor(isin(scalar(2), x.narrow(0, 3, 2)), {}, {1});
}

TEST(UniqueAll, FindsTheFirstOccurrences) {
  const auto [values, indices, inverse, counts] = unique_all(ints({7, 2, 7, 2, 2, 5}, {2, 3}));
  expect_values(values, {2, 5, 7});
  expect_values(indices, {1, 5, 0});
  expect_tensor(inverse, {2, 3}, {2, 0, 2, 0, 0, 1});
  expect_values(counts, {3, 1, 2});
  expect_tensor(unique_all(zeros({0, 2})).indices, {0}, {});
}

TEST(TakeAlongAxis, BroadcastsAndCountsFromTheEnd) {
  const Tensor<2> x = Tensor<2>{{1, 2, 3}, {4, 5, 6}}.require_grad();
  const Tensor<2> ends = take_along_axis(x, 1, Tensor<2, Int>{{-1, 0}});
  expect_tensor(ends, {2, 2}, {3, 1, 6, 4});
  expect_values(backward(sum(ends))[x], {1, 0, 1, 1, 0, 1});
  expect_tensor(take_along_axis(x.narrow(0, 0, 1), 1, Tensor<2, Int>{{2}, {1}}), {2, 1}, {3, 2});
  EXPECT_ERROR(IndexError, "", take_along_axis(x, 1, Tensor<2, Int>{{3}}).to_vector<float>());
  EXPECT_ERROR(ShapeError, "take_along_axis: indices [3, 1] into [2, 3]", take_along_axis(x, 1, zeros<Int>({3, 1})));
}

}  // namespace
}  // namespace kiln::test
