// Forward mode is made of the gradient rules, so each rule must be recorded as a linear function of its gradient.
#include <gtest/gtest.h>

#include <tuple>

#include "kiln/kiln.h"
#include "kiln/nn.h"
#include "support/data.h"
#include "support/expect.h"
#include "support/sample_operations.h"

namespace kiln::test {
namespace {

constexpr JacobianOptions by_columns = {.mode = JacobianMode::forward};
constexpr JacobianOptions by_rows = {.mode = JacobianMode::reverse};

/// The modes multiply the same slopes in opposite orders. Terms of about 1, or of the largest entry, may cancel.
void expect_same_jacobian(const AnyTensor& forward, const AnyTensor& reverse, Where where = Where::current()) {
  expect_type(forward, reverse.dtype(), reverse.shape(), where);
  const double epsilon = reverse.dtype() == DType::f64 ? f64_epsilon : f32_epsilon;
  const double bound = 16 * epsilon * (1 + max(abs(reverse)).item<double>());
  expect_within(forward, reverse.to_vector<double>(), Values(static_cast<std::size_t>(reverse.size()), bound), where);
}

class ForwardModeOfOperations : public testing::TestWithParam<std::tuple<int, DType>> {};

TEST_P(ForwardModeOfOperations, AgreesWithReverseMode) {
  const auto [part, dtype] = GetParam();
  for (const SampleOperation& sample : sample_operations(part)) {
    SCOPED_TRACE(sample.text);
    const auto inputs = std::tuple(sample.first(dtype).flatten(), sample.second(dtype).flatten());
    const auto function = [&sample](const auto& a, const auto& b) {
      return sample.function(a.reshape(sample.a_shape), b.reshape(sample.b_shape));
    };
    const auto [forward_a, forward_b] = jacobian(function, inputs, by_columns);
    const auto [reverse_a, reverse_b] = jacobian(function, inputs, by_rows);
    expect_same_jacobian(forward_a, reverse_a);
    expect_same_jacobian(forward_b, reverse_b);
  }
}

INSTANTIATE_TEST_SUITE_P(All, ForwardModeOfOperations,
                         testing::Combine(testing::Range(0, sample_operation_parts),
                                          testing::Values(DType::f32, DType::f64)));

TEST(ForwardMode, RecurrentAndTransformerLayers) {
  seed(1);
  const Tensor<3> x = randn({3, 2, 2});
  const auto expect_modes_agree = [&](const auto& function) {
    expect_same_jacobian(jacobian(function, x, by_columns), jacobian(function, x, by_rows));
  };
  const nn::LSTM lstm(2, 2, {.batch_first = false, .bidirectional = true, .proj_size = 1});
  expect_modes_agree([&](const Tensor<3>& v) { return lstm(v, {.lengths = Tensor<1, Int>{3, 2}}).output; });
  const nn::GRU gru(2, 2, {.batch_first = false});
  expect_modes_agree([&](const Tensor<3>& v) { return gru(v).output; });
  const nn::MultiheadAttention attend(2, 1, {.batch_first = false});
  expect_modes_agree([&](const Tensor<3>& v) { return attend(v, {.causal = true}); });
}

TEST(ForwardMode, AnInfiniteSlopeThatIsNotUsedGivesNoNaNInEitherMode) {
  for (const JacobianOptions& options : {by_columns, by_rows}) {
    const auto hinge = [](const Tensor<1>& x) { return sqrt(relu(x)); };
    expect_values(jacobian(hinge, Tensor<1>{-1, 4}, options), {0, 0, 0, 0.25});
    const auto guarded = [](const Tensor<1>& x) { return where(x > 0, sqrt(x), 0); };
    expect_values(jacobian(guarded, Tensor<1>{-1, 4}, options), {0, 0, 0, 0.25});
    const Tensor<2> roots = jacobian([](const Tensor<1>& x) { return sqrt(x); }, Tensor<1>{0, 4}, options);
    expect_values(roots, {inf, 0, 0, 0.25});
  }
}

TEST(ForwardMode, AZeroSlopeTimesAnInfiniteOneStaysNaN) {
  for (const JacobianOptions& options : {by_columns, by_rows}) {
    const auto identity = [](const Tensor<1>& x) { return pow(pow(x, 3), 1.0 / 3); };
    expect_values(jacobian(identity, Tensor<1>{0}, options), {not_a_number});
    expect_values(jacobian([](const Tensor<1>& x) { return square(sqrt(x)); }, Tensor<1>{0}, options), {not_a_number});
  }
}

/// Differentiates six multiples of the sum of two inputs by `rule`, which stands for that of `3 * x`.
template <class Rule>
void expect_only_reverse_mode(Rule rule, double slope, Where where = Where::current()) {
  const CustomOperation triple("triple", [](const Tensor<1>& x) { return x * 3; }, rule);
  const auto function = [&](const Tensor<1>& x) { return triple(sum(x) * ones({6})) + x.slice(0); };
  const Tensor<1> x = {1, 2};
  expect_values(jacobian(function, x), repeated({slope + 1, slope}, 6), where);
  EXPECT_THROW(static_cast<void>(jacobian(function, x, by_columns)), GradientError);
  EXPECT_THROW(static_cast<void>(jvp(function, x, x)), GradientError);
}

TEST(ForwardMode, ARuleThatLeavesTheGraphFallsBackOrThrows) {
  using Vector = const Tensor<1>&;
  expect_only_reverse_mode([](Vector g, Vector) { return g.detach() * 3; }, 3);
  expect_only_reverse_mode([](Vector g, Vector x) { return g.detach() * (x * 0 + 3); }, 3);
  expect_only_reverse_mode([](Vector g, Vector) { return to_tensor(g.to_vector<float>()) * 3; }, 3);
  expect_only_reverse_mode([](Vector g, Vector) { return g * 2.9375 + g.detach() * 0.0625; }, 3);
  expect_only_reverse_mode(
      [](Vector g, Vector) {
        g *= 3;
        return g;
      },
      3);
  expect_only_reverse_mode([](Vector g, Vector) { return clamp(g * 3, -1, 1); }, 1);
  const CustomOperation opaque("opaque", [](Vector x) { return x; }, [](Vector g, Vector) { return g.detach(); });
  EXPECT_ERROR(GradientError,
               "jvp: forward mode needs each gradient rule to be linear in its gradient and written in "
               "tensor operations, and that of opaque",
               jvp(opaque, ones({2}), ones({2})));
}

TEST(ForwardMode, ALinearRuleOfTheUserIsAccepted) {
  using Vector = const Tensor<1>&;
  for (const DType dtype : float_dtypes) {
    const Tensor<1> x = floats(whole_numbers(1000, 1, -4, 4), {-1}, dtype).as<1>();
    const CustomOperation centre(
        "centre", [](Vector v) { return v - mean(v); }, [](Vector g, Vector) { return g - mean(g); });
    EXPECT_NO_THROW(static_cast<void>(jvp(centre, x, x)));
    // Only the gradient has to stay in the graph.
    const CustomOperation squared(
        "squared", [](Vector v) { return v * v; }, [](Vector g, Vector v) { return g * (v.detach() * 2); });
    expect_identical(jvp(squared, x, ones_like(x)).product, x * 2);
    const CustomOperation flat("flat", [](Vector v) { return v; }, [](Vector g, Vector) { return zeros_like(g); });
    expect_all(jvp(flat, x, x).product, 0);
  }
}

}  // namespace
}  // namespace kiln::test
