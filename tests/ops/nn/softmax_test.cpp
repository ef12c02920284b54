// The softmaxes: accuracy, extreme inputs, costs and errors.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/losses.h"
#include "kiln/softmax.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/reference.h"
#include "support/term_magnitudes.h"

namespace kiln::test {
namespace {

/// The log-softmax of rows of `width` values, in double.
Values log_softmax_by_hand(Values values, std::int64_t width) {
  for (auto row = values.begin(); row != values.end(); row += width) {
    const auto position = std::max_element(row, row + width);
    const double largest = *position;
    double others = 0;
    for (auto value = row; value != row + width; ++value) others += value == position ? 0 : std::exp(*value - largest);
    for (auto value = row; value != row + width; ++value) *value = *value - largest - std::log1p(others);
  }
  return values;
}

TEST(Softmax, MatchesItsDefinitionAlongAnyAxis) {
  for (const Shape& shape : {Shape{2, 1}, Shape{3, 10}, Shape{701, 10}, Shape{3, 4099}}) {
    // Probabilities go down to 1e-16. These values lie on a grid, so their differences are exact.
    const Values values = uniform(element_count(shape), 1, -16, 16);
    const Values logs = log_softmax_by_hand(values, shape[1]);
    Values probabilities = logs;
    for (double& value : probabilities) value = std::exp(value);
    on_every_target([&] {
      for (const DType dtype : {DType::f32, DType::f64}) {
        // In f64 the expected values have the larger error, from a plain sum and from `exp` of a rounded logarithm.
        const double tolerance = dtype == DType::f32 ? summation_tolerance : 128 * f64_epsilon;
        const auto x = floats(values, shape, dtype);
        const auto columns = x.transpose().contiguous();
        expect_near(log_softmax(x, -1), logs, tolerance);
        expect_near(softmax(x, 1), probabilities, tolerance);
        expect_near(log_softmax(columns, 0).transpose(), logs, tolerance);
        expect_near(softmax(columns, 0).transpose(), probabilities, tolerance);
      }
    });
  }
}

TEST(Softmax, NeitherOverflowsNorUnderflows) {
  for (const std::int64_t n : lengths) {
    expect_all(softmax(full({n, 2}, -30000.0), 1), 0.5);
    expect_all(softmax(full({2, n}, -30000.0), 0), 0.5);
    expect_all(softmax(full({n}, -30000.0), 0), static_cast<float>(1 / static_cast<double>(n)));
  }
  for (const DType dtype : float_dtypes) {
    const auto x = floats({1024, 0, -inf}, {3}, dtype);
    expect_identical(softmax(x, 0), floats({1, 0, 0}, {3}, dtype));
    expect_values(log_softmax(x, 0), {0, -1024, -inf});
  }
  // Only `log1p` rounds here.
  expect_near(log_softmax(full({2}, 3e38), 0), {-std::log(2.0), -std::log(2.0)}, 2 * f32_epsilon);
}

TEST(Softmax, NanAndFullyMaskedRowsGiveNanAsInPyTorch) {
  const auto y = softmax(floats({1, not_a_number, -inf, -inf, 3, 3}, {3, 2}), 1);
  expect_values(y, {not_a_number, not_a_number, not_a_number, not_a_number, 0.5, 0.5});
}

TEST(Softmax, KeepsSubnormalProbabilities) {
  on_every_target([] {
    for (const double exponent : {-80.0, -90.0, -103.0}) {
      const auto y = softmax(floats({0, exponent}), 0).to_vector<double>();
      EXPECT_NEAR(y[1], std::exp(exponent),
                  on_cpu() ? std::exp(exponent) * 2e-7 + 0x1p-150 : std::exp(exponent) * 0x3p-23 + 0x3p-149);
    }
  });
}

TEST(Softmax, AConfidentPredictionKeepsTheDigitsOfItsLossAndGradient) {
  const double small = std::exp(-18) / (1 + 2 * std::exp(-18));
  on_every_target([&] {
    expect_near(log_softmax(floats({0, -18, -18}), 0).slice(0), {-3.0459959e-8}, 4e-7);
    for (const DType dtype : {DType::f32, DType::f64}) {
      for (const std::int64_t classes : {3, 5000}) {
        const double tolerance = dtype == DType::f32 ? 2e-6 : 1e-14;
        Values values = repeated({-inf}, classes);
        values[0] = values[1] = -18;
        values.back() = 0;
        const auto logits = floats(values, {1, classes}, dtype).require_grad();
        const auto loss = cross_entropy(logits, full<Int>({1}, classes - 1));
        expect_near(loss, {std::log1p(2 * std::exp(-18))}, tolerance);
        Values expected = repeated({0}, classes);
        expected[0] = expected[1] = small;
        expected.back() = -2 * small;
        expect_near(backward(loss)[logits], expected, tolerance);
        expect_near(backward(-log(softmax(logits, 1).slice(0, -1)))[logits], expected, tolerance);
      }
    }
  });
}

TEST(Softmax, ANanRowThatTheLossDoesNotUseHasAGradientOfZero) {
  for (const bool differentiable : {false, true}) {
    const auto x = floats({0, 0, -inf, -inf, 1, not_a_number, 1, not_a_number}, {4, 2}).require_grad();
    const auto seed = floats({1, 0, 0, 0, 0, 0, 1, 0}, {4, 2});
    expect_values(backward(softmax(x, 1), seed, {.differentiable = differentiable})[x],
                  {0.25, -0.25, 0, 0, 0, 0, not_a_number, not_a_number});
    // The probabilities are `exp` of a `log1p`.
    expect_near(backward(log_softmax(x, 1), seed, {.differentiable = differentiable})[x],
                {0.5, -0.5, 0, 0, 0, 0, not_a_number, not_a_number}, 4 * f32_epsilon);
  }
}

TEST(Softmax, ALongRowMayBeMaskedInParts) {
  constexpr std::int64_t n = 10'000;
  const auto x = full({n}, -inf);
  expect_all(softmax(x, 0), not_a_number);
  expect_all(quiet_softmax(x, 0), 0);
  x.narrow(0, 5000, 4).fill(7);
  expect_all(softmax(x, 0).narrow(0, 0, 5000), 0);
  expect_all(softmax(x, 0).narrow(0, 5000, 4), 0.25);
  for (const double special : {not_a_number, inf}) {
    x.narrow(0, n - 1, 1).fill(special);
    expect_all(softmax(x, 0), not_a_number);
    expect_all(log_softmax(x, 0), not_a_number);
  }
}

TEST(Softmax, TheQuietOneAddsOneToTheDenominator) {
  expect_near(quiet_softmax(floats({0, 0, 1000, 1000, -1000, -1000}, {3, 2}), 1), {1.0 / 3, 1.0 / 3, 0.5, 0.5, 0, 0},
              3 * f32_epsilon);
}

TEST(Softmax, KernelsMatchTheReference) {
  for (const Shape& shape : {Shape{70, 3}, Shape{70, 21}, Shape{3, 2101}, Shape{23, 5, 3}, Shape{2, 70, 37}}) {
    const TestInputs x = uniform_inputs({shape});
    const auto gradient = uniform_gradient(shape);
    expect_kernels_match_reference([](const TestInputs& in) { return softmax(in[0], 1); }, x, gradient,
                                   softmax_terms(x[0], gradient, 1), summation_tolerance);
    expect_kernels_match_reference([](const TestInputs& in) { return quiet_softmax(in[0], 1); }, x, gradient,
                                   quiet_softmax_terms(x[0], gradient, 1), summation_tolerance);
    expect_kernels_match_reference([](const TestInputs& in) { return log_softmax(in[0], 1); }, x, gradient,
                                   log_softmax_terms(x[0], gradient, 1), summation_tolerance);
  }
}

TEST(Softmax, DoesNotDependOnTheNumberOfThreads) {
  const auto all_kinds = [](const TestInputs& x) {
    return softmax(x[0], 1) + quiet_softmax(x[0], 1) * 2 + log_softmax(x[0], 1);
  };
  for (const Shape& shape : {Shape{1, 70'001}, Shape{4001, 10}, Shape{1, 130, 301}}) {
    expect_same_on_any_threads(all_kinds, uniform_inputs({shape}));
  }
}

TEST(Softmax, IsOneKernelAlongAnyAxis) {
  const auto x = counting({20, 30, 50});
  const Meter meter;
  for (const int axis : {0, 1, 2}) softmax(x, axis).eval();
  EXPECT_EQ(meter.kernels(), 3);
}

TEST(Softmax, EmptyTensorsPassAndBadAxesThrow) {
  expect_tensor(softmax(zeros({0, 3}), 1), {0, 3}, {});
  expect_tensor(log_softmax(zeros({3, 0}), 1), {3, 0}, {});
  EXPECT_ERROR(IndexError, "softmax", softmax(zeros({3}), 1));
  EXPECT_ERROR(IndexError, "softmin", softmin(zeros({3}), -2));
  EXPECT_ERROR(IndexError, "quiet_softmax", quiet_softmax(zeros({3}), 1));
}

}  // namespace
}  // namespace kiln::test
