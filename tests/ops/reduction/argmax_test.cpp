// argmax and argmin on every path of their kernels.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>

#include "kiln/arithmetic.h"
#include "kiln/comparison.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

/// The index in each row of its first NaN, or else of its first largest value.
Values argmax_by_hand(const Values& values, std::int64_t length) {
  Values indices;
  for (const double* row = values.data(); row != values.data() + values.size(); row += length) {
    std::int64_t best = 0;
    for (std::int64_t i = 1; i < length && !std::isnan(row[best]); ++i) best = row[i] <= row[best] ? best : i;
    indices.push_back(static_cast<double>(best));
  }
  return indices;
}

TEST(Argmax, FindsTheFirstTieOrNanOnEveryTargetAndThreadCount) {
  for (const Shape& shape : {Shape{2100, 3}, Shape{70, 37}, Shape{3, 2049}, Shape{2, 140'001}}) {
    Values values = whole_numbers(element_count(shape), 1, 0, static_cast<int>(shape[1] / 3));
    const auto whole = ints(values, shape);
    const Values whole_indices = argmax_by_hand(values, shape[1]);
    const Values true_indices = argmax_by_hand((whole == 1).to_vector<double>(), shape[1]);
    values[values.size() - 2] = values.back() = not_a_number;
    const auto real = floats(values, shape);
    const Values real_indices = argmax_by_hand(values, shape[1]);
    const auto expect_argmax = [](const auto& x, const Values& indices) {
      expect_values(argmax(x, 1), indices);
      expect_values(argmax(x.transpose().contiguous().eval(), 0), indices);
    };
    const auto check = [&] {
      expect_argmax(real, real_indices);
      expect_argmax(real.to(DType::f64), real_indices);
      expect_argmax(whole, whole_indices);
      expect_argmax(whole.to(DType::u64), whole_indices);
      expect_argmax(whole == 1, true_indices);
      expect_values(argmin(-real, 1), real_indices);
      expect_values(argmin((-real).transpose().contiguous().eval(), 0), real_indices);
    };
    on_every_target(check);
    const ThreadCount threads(3);
    check();
  }
}

TEST(Argmax, GivesIndicesPastTwoToThe31) {
  const auto x = (ints({0, 0, 1}, {3, 1}) == 1).expand({3, 1 << 30});
  expect_values(argmax(x), {0x1p31});
}

}  // namespace
}  // namespace kiln::test
