// gather and take.
#include <gtest/gtest.h>

#include <cstdint>

#include "kiln/kiln.h"
#include "support/data.h"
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

}  // namespace
}  // namespace kiln::test
