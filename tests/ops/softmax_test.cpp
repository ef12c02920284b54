// softmax, log_softmax and cross_entropy.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

/// Of rows of `width` values, in double.
Values reference_log_softmax(Values values, std::int64_t width) {
  for (auto row = values.begin(); row != values.end(); row += width) {
    const double largest = *std::max_element(row, row + width);
    double total = 0;
    for (auto value = row; value != row + width; ++value) total += std::exp(*value - largest);
    for (auto value = row; value != row + width; ++value) *value = *value - largest - std::log(total);
  }
  return values;
}

TEST(Softmax, MatchesItsDefinitionAlongAnyAxis) {
  for (const Shape& shape : {Shape{2, 1}, Shape{3, 10}, Shape{701, 10}, Shape{3, 4099}}) {
    const Values values = uniform(element_count(shape), 1, -6, 6);
    const Values logs = reference_log_softmax(values, shape[1]);
    Values scaled = logs;
    for (double& value : scaled) value = std::exp(value) * static_cast<double>(shape[1]);
    on_every_target([&] {
      for (const DType dtype : {DType::f32, DType::f64}) {
        const double tolerance = dtype == DType::f32 ? 2e-6 : 1e-13;
        const auto x = floats(values, shape, dtype);
        expect_near(log_softmax(x, -1), logs, tolerance);
        expect_near(softmax(x, 1) * shape[1], scaled, tolerance);
        expect_near(log_softmax(x.transpose().contiguous(), 0).transpose(), logs, tolerance);
      }
    });
  }
}

TEST(Softmax, NeitherOverflowsNorUnderflows) {
  for (const std::int64_t n : lengths) {
    expect_all(softmax(full({n, 2}, -30000.0), 1), 0.5);
  }
  for (const DType dtype : float_dtypes) {
    const auto x = floats({1024, 0, -inf}, {3}, dtype);
    expect_identical(softmax(x, 0), floats({1, 0, 0}, {3}, dtype));
    expect_values(log_softmax(x, 0), {0, -1024, -inf});
  }
  expect_near(log_softmax(full({2}, 3e38), 0), {-std::log(2.0), -std::log(2.0)}, 1e-7);
}

TEST(Softmax, NanAndFullyMaskedRowsGiveNanAsInPyTorch) {
  const auto y = softmax(floats({1, not_a_number, -inf, -inf, 3, 3}, {3, 2}), 1);
  expect_values(y, {not_a_number, not_a_number, not_a_number, not_a_number, 0.5, 0.5});
}

TEST(Softmax, EmptyTensorsPassAndBadAxesThrow) {
  expect_tensor(softmax(zeros({0, 3}), 1), {0, 3}, {});
  expect_tensor(log_softmax(zeros({3, 0}), 1), {3, 0}, {});
  EXPECT_ERROR(IndexError, "softmax", softmax(zeros({3}), 1));
}

TEST(CrossEntropy, IsTheMeanNegativeLogProbabilityOfTheTargets) {
  constexpr std::int64_t classes = 10;
  for (const std::int64_t batch : {2, 602}) {
    const Values values = uniform(batch * classes, 1, -5, 5);
    const Values targets = whole_numbers(batch, 2, 0, classes - 1);
    const Values logs = reference_log_softmax(values, classes);
    double expected = 0;
    for (std::size_t row = 0; row < targets.size(); ++row) {
      expected -= logs[row * classes + static_cast<std::size_t>(targets[row])] / static_cast<double>(batch);
    }
    const auto logits = floats(values, {batch, classes});
    expect_near(cross_entropy(logits, ints(targets, {batch}, DType::u8)), {expected}, 1e-6);
    const auto by_position = logits.view({2, batch / 2, classes}).transpose();
    expect_near(cross_entropy(by_position, ints(targets, {2, -1})), {expected}, 1e-6);
  }
}

TEST(CrossEntropy, ExtremeAndMaskedLogitsGiveFiniteGradients) {
  const auto logits = floats({1000, 0, -inf}, {1, 3}).require_grad();
  const auto loss = cross_entropy(logits, ints({1}));
  expect_values(loss, {1000});
  expect_values(backward(loss)[logits], {1, -1, 0});
}

TEST(CrossEntropy, BadTargetsThrow) {
  const auto logits = zeros({2, 3});
  EXPECT_ERROR(IndexError, "cross_entropy", cross_entropy(logits, ints({0, 3})));
  EXPECT_ERROR(IndexError, "-1", cross_entropy(logits, ints({-1, 0})));
  EXPECT_ERROR(ShapeError, "cross_entropy", cross_entropy(logits, ints({0})));
  expect_values(cross_entropy(zeros({0, 3}), zeros<Int>({0})), {not_a_number});
}

}  // namespace
}  // namespace kiln::test
