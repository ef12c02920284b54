// What attention's masks hide has no effect, whatever it holds, and what they show reaches only those who see it.
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>

#include "core/context.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/reference.h"
#include "support/with_bf16_dot.h"

namespace kiln::test {
namespace {

void with_reference_and_kernels(const std::function<void()>& body) {
  {
    SCOPED_TRACE("the reference");
    const detail::ReferenceOnly reference_only;
    body();
  }
  on_every_target(body);
}

/// The first `rows` rows of the result, untracked and tracked, and the gradients of a loss on just those rows. If
/// `twice`, also the gradients of a loss on those gradients.
TestInputs attention_outputs(const TestInputs& inputs, const AttentionOptions& options, std::int64_t rows, bool twice) {
  const auto attend = [&](const TestInputs& x) {
    Generator generator(1);
    AttentionOptions seeded = options;
    seeded.generator = &generator;
    return attention(x[0], x[1], x[2], seeded).narrow(-2, 0, rows);
  };
  TestInputs leaves;
  for (const auto& input : inputs) leaves.push_back(input.require_grad());
  const auto result = attend(leaves);
  TestInputs all = {attend(inputs), result};
  const Gradients first = backward(sum(square(result)), {.differentiable = twice});
  for (const auto& leaf : leaves) all.push_back(first[leaf]);
  if (!twice) return all;
  const Gradients second = backward(sum(square(all[2])) + sum(square(all[3])) + sum(square(all[4])));
  for (const auto& leaf : leaves) all.push_back(second[leaf]);
  return all;
}

/// Nothing changes if the keys and values at `hidden`, and the queries from `rows` on, are replaced by `garbage`.
void expect_no_effect(const TestInputs& inputs, const AttentionOptions& options, const Tensor<1, Bool>& hidden,
                      std::int64_t rows, const Values& garbage, bool twice = false) {
  const auto unused = arange(0, inputs[0].dim(-2)) >= rows;
  with_reference_and_kernels([&] {
    const TestInputs expected = attention_outputs(inputs, options, rows, twice);
    for (const double value : garbage) {
      const auto spoiled = [&](std::size_t i) {
        return where((i == 0 ? unused : hidden).unsqueeze(1), value, inputs[i]);
      };
      for (const TestInputs& x : {TestInputs{inputs[0], inputs[1], spoiled(2)}, {spoiled(0), spoiled(1), spoiled(2)}}) {
        const TestInputs actual = attention_outputs(x, options, rows, twice);
        for (std::size_t i = 0; i < actual.size(); ++i) {
          SCOPED_TRACE(testing::Message() << "output " << i << " with " << value);
          expect_values(actual[i], expected[i].to_vector<double>());
        }
        for (const std::size_t i : {3U, 4U}) expect_all(where(hidden.unsqueeze(1), actual[i], 0), 0);
      }
    }
  });
}

TEST(AttentionMasks, PaddingHasNoEffect) {
  for (const auto& [queries, keys] : {std::pair<std::int64_t, std::int64_t>(1, 700), {35, 110}}) {
    const TestInputs inputs = uniform_inputs({{2, queries, 3}, {1, keys, 3}, {1, keys, 5}});
    const Tensor<1, Bool> hidden = (arange(0, keys) % 7 == 3) | (arange(0, keys) > keys * 3 / 4);
    expect_no_effect(inputs, {.mask = !hidden}, hidden, queries, {not_a_number, 3e38});
    expect_no_effect(inputs, {.mask = where(hidden, -inf, 0.25)}, hidden, queries, {-inf});
  }
}

TEST(AttentionMasks, LaterPositionsHaveNoEffectInAnyDtype) {
  for (const DType dtype : float_dtypes) {
    for (const std::int64_t queries : {2, 20}) {
      TestInputs inputs = uniform_inputs({{queries, 4}, {100, 4}, {100, 4}});
      for (auto& input : inputs) input = input.to(dtype);
      expect_no_effect(inputs, {.causal = true}, arange(0, 100) == 99, queries - 1, {not_a_number});
    }
  }
}

TEST(AttentionMasks, KeysOutsideTheWindowHaveNoEffectWithEveryOption) {
  for (const std::int64_t queries : {2, 37}) {
    const TestInputs inputs = uniform_inputs({{2, queries, 3}, {1, 90, 3}, {1, 90, 5}});
    const Tensor<1, Bool> hidden = (arange(0, 90) <= 90 - queries - 9) | (arange(0, 90) == 89);
    const AttentionOptions options = {
        .causal = true, .window = 9, .soft_cap = 1.5, .sinks = floats({0.5, -1}), .dropout = 0.25};
    expect_no_effect(inputs, options, hidden, queries - 1, {not_a_number, inf});
  }
}

TEST(AttentionMasks, HoldOnTheBf16DotProduct) {
  const WithBf16Dot dot;
  const Autocast scope(DType::bf16);
  const TestInputs inputs = uniform_inputs({{35, 3}, {51, 3}, {51, 5}});
  const Tensor<1, Bool> hidden = (arange(0, 51) % 7 == 3) | (arange(0, 51) == 50);
  // The second of these is finite only until it is rounded.
  expect_no_effect(inputs, {.mask = arange(0, 51) % 7 != 3, .causal = true}, hidden, 34, {not_a_number, 3.4e38});
}

TEST(AttentionMasks, HoldForSecondGradients) {
  const TestInputs inputs = uniform_inputs({{4, 3}, {6, 3}, {6, 2}});
  const Tensor<1, Bool> hidden = arange(0, 6) % 4 == 1;
  expect_no_effect(inputs, {.mask = arange(0, 6) != 1, .causal = true}, hidden, 3, {not_a_number, inf}, true);
  const AttentionOptions options = {
      .mask = arange(0, 6) != 1, .causal = true, .window = 3, .soft_cap = 2, .sinks = scalar(0.5), .dropout = 0.25};
  expect_no_effect(inputs, options, hidden, 3, {not_a_number, inf}, true);
}

TEST(AttentionMasks, AVisibleNanOrInfinityReachesJustThoseWhoSeeIt) {
  with_reference_and_kernels([] {
    for (const std::int64_t queries : {2, 30}) {
      // Only the last query sees the first key, and it does not see the second.
      const auto last = (arange(0, queries) == queries - 1).unsqueeze(1);
      const auto mask = where(last, arange(0, 3) != 1, arange(0, 3) != 0);
      const auto q = zeros({queries, 1}).require_grad();
      const auto k = zeros({3, 1}).require_grad();
      const auto v = floats({not_a_number, inf, -inf, 1, 2, 2, 2, 2, 4, 4, 4, 4}, {3, 4}).require_grad();
      Values expected = repeated({3}, 4 * (queries - 1));
      expected.insert(expected.end(), {not_a_number, inf, -inf, 2.5});
      expect_values(attention(q.detach(), k.detach(), v.detach(), {.mask = mask}), expected);
      const auto y = attention(q, k, v, {.mask = mask});
      expect_values(y, expected);

      const Gradients gradients = backward(sum(square(y)));
      expect_all(gradients[q].narrow(0, 0, queries - 1), 0);
      expect_values(gradients[q].slice(-1), {not_a_number});
      expect_values(gradients[k], {not_a_number, 0, not_a_number});
      expect_values(gradients[v].slice(0), {not_a_number, inf, -inf, 2.5});
      expect_all(gradients[v].slice(1), 3 * static_cast<double>(queries - 1));
    }
  });
}

TEST(AttentionMasks, AVisibleNanShowsEvenWithAWeightThatUnderflows) {
  with_reference_and_kernels([] {
    const auto y =
        attention(zeros({1, 1}), zeros({2, 1}), floats({not_a_number, 1}, {2, 1}), {.mask = floats({-1e9, 0})});
    expect_values(y, {not_a_number});
  });
}

}  // namespace
}  // namespace kiln::test
