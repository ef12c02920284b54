// An element of a tracked tensor is a plain number, so arithmetic on it must not pass in silence.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <sstream>
#include <type_traits>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

/// `compute` takes a vector whose element 1 is 0.5.
template <class Result, class Compute>
void expect_refused_if_tracked(Compute compute, Result expected, Where where = Where::current()) {
  SCOPED_TRACE(where.line());
  const Tensor<1> plain = {2, 0.5};
  static_assert(std::is_same_v<decltype(compute(plain)), Result>);
  EXPECT_NEAR(static_cast<double>(compute(plain)), static_cast<double>(expected),
              std::abs(static_cast<double>(expected)) * f32_epsilon / 2);
  const Tensor<1> tracked = plain.require_grad();
  EXPECT_ERROR(GradientError, "x.slice(1)", compute(tracked));
  const NoGrad scope;
  EXPECT_EQ(compute(tracked), compute(plain));
}

#define KILN_OF_P(...) [](const Tensor<1>& p) { return __VA_ARGS__; }

TEST(TrackedElements, AreRefusedByOperators) {
  expect_refused_if_tracked(KILN_OF_P(-p(1)), -0.5);
  expect_refused_if_tracked(KILN_OF_P(+p(1)), 0.5);
  expect_refused_if_tracked(KILN_OF_P(2 * p(1)), 1.0);
  expect_refused_if_tracked(KILN_OF_P(p(1) + 1.0F), 1.5);
  expect_refused_if_tracked(KILN_OF_P(p(1) - std::size_t{1}), -0.5);
  expect_refused_if_tracked(KILN_OF_P(1.0L / p(1)), 2.0L);
  expect_refused_if_tracked(KILN_OF_P(p(1) * p(1)), 0.25);
  expect_refused_if_tracked(KILN_OF_P(p.detach()(0) * p(1)), 1.0);
  expect_refused_if_tracked(KILN_OF_P(full({1}, 3)(0) * p(1)), 1.5);
  expect_refused_if_tracked(KILN_OF_P(p(1) + full({1}, true)(0)), 1.5);
  expect_refused_if_tracked(KILN_OF_P(BFloat16(3) / p(1)), 6.0);
  expect_refused_if_tracked(KILN_OF_P([&](double total) { return total += p(1); }(1)), 1.5);
  expect_refused_if_tracked(KILN_OF_P([&](float total) { return total -= p(1); }(1)), 0.5F);
  expect_refused_if_tracked(KILN_OF_P([&](int total) { return total *= p(1); }(7)), 3);
  expect_refused_if_tracked(KILN_OF_P([&](double total) { return total /= p(1); }(1)), 2.0);
}

TEST(TrackedElements, AreRefusedByUnqualifiedFunctions) {
  expect_refused_if_tracked(KILN_OF_P(cos(p(1))), std::cos(0.5));
  expect_refused_if_tracked(KILN_OF_P(abs(p(1))), 0.5);
  expect_refused_if_tracked(KILN_OF_P(log10(p(1))), std::log10(0.5));
  expect_refused_if_tracked(KILN_OF_P(sqrtf(p(1))), std::sqrt(0.5F));
  expect_refused_if_tracked(KILN_OF_P(expl(p(1))), std::exp(0.5L));
  expect_refused_if_tracked(KILN_OF_P(pow(p(1), 2)), 0.25);
  expect_refused_if_tracked(KILN_OF_P(pow(4.0F, p(1))), 2.0);
  expect_refused_if_tracked(KILN_OF_P(pow(p(1), full({1}, 3)(0))), 0.125);
  expect_refused_if_tracked(KILN_OF_P(fma(4, p(1), 1)), 3.0);
  expect_refused_if_tracked(KILN_OF_P(hypot(1, p(1), 1)), 1.5);
  expect_refused_if_tracked(KILN_OF_P(lerp(1, 2, p(1))), 1.5);
  expect_refused_if_tracked(KILN_OF_P(ldexp(p(1), 3)), 4.0);
  expect_refused_if_tracked(KILN_OF_P([&](double whole) { return modf(p(1), &whole); }(0)), 0.5);
  const auto beside_std = [](const Tensor<1>& p) {
    using namespace std;
    return exp(p(1)) + pow(p(1), 2) + atan2(0, p(1)) + abs(p(1));
  };
  expect_refused_if_tracked(beside_std, std::exp(0.5) + 0.75);
}

TEST(TrackedElements, AreRefusedAsOperandsAndParameters) {
  expect_refused_if_tracked(KILN_OF_P(scalar(p(1)).item<double>()), 0.5);
  expect_refused_if_tracked(KILN_OF_P(Tensor<1>{p(1)}.item<double>()), 0.5);
  expect_refused_if_tracked(KILN_OF_P(clamp(scalar(0.0), p(1)).item<double>()), 0.5);
  expect_refused_if_tracked(KILN_OF_P(leaky_relu(scalar(-4.0), p(1)).item<double>()), -2.0);
  expect_refused_if_tracked(KILN_OF_P(elu(scalar(-inf), p(1)).item<double>()), -0.5);
  expect_refused_if_tracked(KILN_OF_P(celu(scalar(-inf), p(1)).item<double>()), -0.5);
  expect_refused_if_tracked(KILN_OF_P(linspace(p(1), 1, 1).item<double>()), 0.5);
}

#undef KILN_OF_P

TEST(TrackedElements, TheErrorGivesTheIndicesAsTheyWereWritten) {
  const auto p = ones({2, 3}).require_grad();
  EXPECT_ERROR(GradientError, "x.slice(1, -1) to keep it, or double(x(1, -1))", -p(1, -1));
  EXPECT_ERROR(GradientError, "x.slice(4, 0, 2)", 2 * p.expand({5, 2, 3})(4, 0, 2));
}

TEST(TrackedElements, CanBePrintedComparedAndConverted) {
  const auto p = Tensor<1>{2, 0.5}.require_grad();
  std::ostringstream text;
  text << p(1) << ' ' << std::max(p(0), p(1));
  EXPECT_EQ(text.str(), "0.5 2");
  EXPECT_TRUE(p(1) < p(0) && p(0) == 2 && 0 <= p(1) && !std::isnan(p(1)));
  EXPECT_EQ(2 * double(p(1)), 1);
  EXPECT_NEAR(p(1), 0.5, 0);
}

TEST(TrackedElements, IntAndBoolElementsKeepTheArithmeticOfCpp) {
  const Tensor<1, Int> k = {-7, 2};
  static_assert(std::is_same_v<decltype(-k(0) * k(1)), std::int64_t>);
  static_assert(std::is_same_v<decltype((k > 0)(0) + (k > 0)(1)), int>);
  EXPECT_EQ(k(0) / k(1), -3);
  EXPECT_EQ(k(0) % 2, -1);
}

}  // namespace
}  // namespace kiln::test
