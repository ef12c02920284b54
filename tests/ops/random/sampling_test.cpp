// Random choices, by seeded statistics.
#include "kiln/sampling.h"

#include <gtest/gtest.h>

#include <cmath>
#include <type_traits>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/error.h"
#include "kiln/joining.h"
#include "kiln/reduction.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

constexpr std::int64_t sampling_trials = 40'000;

/// The share of `events` that are true is within four standard errors of `probability`, and so exact for 0 and 1.
void expect_frequency(const Tensor<dynamic, Bool>& events, double probability, Where where = Where::current()) {
  const auto count = static_cast<double>(events.size());
  expect_within(mean(events.to<Float>(DType::f64)), {probability},
                {4 * std::sqrt(probability * (1 - probability) / count)}, where);
}

TEST(Sampling, BernoulliFollowsItsProbability) {
  Generator generator(1);
  const Values probabilities = {0, 0.03125, 0.5, 0.875, 1};
  const auto given = floats(probabilities, {5, 1}, DType::f16).expand({5, sampling_trials}).require_grad();
  const auto each = bernoulli(given, {.generator = &generator});
  expect_type(each, DType::f16, given.shape());
  EXPECT_FALSE(each.requires_grad());
  for (std::size_t i = 0; i < probabilities.size(); ++i) {
    expect_frequency(each.slice(i) == 1, probabilities[i]);
    expect_frequency(bernoulli<Bool>(probabilities[i], {sampling_trials}, {.generator = &generator}), probabilities[i]);
  }
  static_assert(std::is_same_v<decltype(bernoulli(0.5, {2, 3})), Tensor<2>>);
  expect_type(bernoulli<Int>(zeros({0})), DType::i64, {0});
}

TEST(Sampling, CategoricalWithReplacementFollowsEachRow) {
  Generator generator(2);
  const auto weights = floats({0, 1, 0, 3, 0, 4e307, 8e307, 8e307, 0, 12e307}, {2, 5}, DType::f64);
  const auto drawn = categorical(weights, sampling_trials, {.replacement = true, .generator = &generator});
  expect_type(drawn, DType::i64, {2, sampling_trials});
  const Values expected = {0, 0.25, 0, 0.75, 0, 0.125, 0.25, 0.25, 0, 0.375};
  for (std::size_t i = 0; i < expected.size(); ++i) expect_frequency(drawn.slice(i / 5) == i % 5, expected[i]);
}

TEST(Sampling, CategoricalWithoutReplacementDrawsInTurn) {
  Generator generator(3);
  const Values shares = {0.125, 0, 0.25, 0.625};
  const auto weights = floats(shares).expand({sampling_trials, 4});
  const auto pair = unbind(categorical(weights, 2, {.generator = &generator}), 1);
  const auto single = categorical(weights, 1, {.generator = &generator});
  for (std::size_t first = 0; first < shares.size(); ++first) {
    expect_frequency(single == first, shares[first]);
    for (std::size_t second = 0; second < shares.size(); ++second) {
      const double probability = first == second ? 0 : shares[first] * shares[second] / (1 - shares[first]);
      expect_frequency((pair[0] == first) & (pair[1] == second), probability);
    }
  }
  expect_type(categorical(ones({0, 3}), 2), DType::i64, {0, 2});
}

TEST(Sampling, DropoutScalesWhatItKeepsAndItsGradientAlike) {
  Generator generator(4);
  for (const DType dtype : float_dtypes) {
    const auto x = full({sampling_trials}, 3.0, {.dtype = dtype}).require_grad();
    const auto dropped = dropout(x, 0.25, {.generator = &generator});
    expect_frequency(dropped == 0, 0.25);
    expect_all((dropped == 0) | (dropped == 4), 1);
    expect_identical(backward(sum(dropped * 3))[x], dropped);
  }
  const auto x = ones({9}, {.dtype = DType::f64}).require_grad();
  const auto doubled = dropout(x, 0.5, {.generator = &generator});
  const auto slope = backward(sum(square(doubled)), {.differentiable = true})[x];
  expect_identical(backward(sum(slope))[x], doubled * 4);
}

TEST(Sampling, DropoutOfNothingAndOfEverything) {
  Generator generator;
  const auto x = counting({3});
  for (const auto& same : {dropout(x, 0, {.generator = &generator}), dropout(x, 0.9, {false, &generator})}) {
    expect_identical(same, x);
    same.fill(7);
  }
  expect_values(x, {0, 1, 2});
  EXPECT_EQ(generator.state().offset, 0U);
  expect_all(dropout(x, 1), 0);
}

TEST(Sampling, DropoutKeepsATinyProbability) {
  // The first uniform f32 from here is 0, as one in 2^24 is.
  const Generator::State state = {.offset = 14'883'995};
  Generator generator;
  generator.set_state(state);
  expect_values(rand({1}, {.generator = &generator}), {0});
  generator.set_state(state);
  expect_all(dropout(ones({4}), 1e-12, {.generator = &generator}), 1);
}

TEST(Sampling, DropoutSavesOneByteAnElement) {
  const auto x = counting({1 << 17}).require_grad();
  const Meter meter;
  const auto loss = sum(dropout(x));
  EXPECT_LT(meter.live_bytes(), x.size() * 3 / 2);
}

TEST(Sampling, TheGeneratorAloneDecides) {
  const auto weights = floats(uniform(lengths.back(), 5, 0, 1));
  const auto draws = [&](int threads) {
    const ThreadCount count(threads);
    Generator generator(6);
    return cat({dropout(weights, 0.5, {.generator = &generator}), bernoulli(weights, {.generator = &generator}),
                categorical(weights, 99, {true, &generator}).to<Float>(),
                categorical(weights, 99, {false, &generator}).to<Float>()});
  };
  const Generator::State before = default_generator().state();
  expect_identical(draws(1), draws(3));
  EXPECT_EQ(default_generator().state(), before);
}

TEST(Sampling, Errors) {
  EXPECT_ERROR(ValueError, "bernoulli: the probability 1.5", bernoulli(1.5, {2}));
  EXPECT_ERROR(ValueError, "bernoulli: the probability nan", bernoulli(floats({0.5, not_a_number})));
  EXPECT_ERROR(ShapeError, "bernoulli: [-2]", bernoulli(0.5, {-2}));
  EXPECT_ERROR(ValueError, "dropout: the probability -0.5", dropout(ones({2}), -0.5, {.training = false}));
  EXPECT_ERROR(ValueError, "categorical: the weight -1", categorical(floats({2, -1}), 1));
  EXPECT_ERROR(ValueError, "categorical: the weight inf", categorical(floats({2, inf}), 1));
  EXPECT_ERROR(ValueError, "categorical: a row of [2, 1] has no positive", categorical(floats({2, 0}, {2, 1}), 1));
  EXPECT_ERROR(ValueError, "categorical: 3 draws without replacement", categorical(floats({2, 0, 1}), 3));
  EXPECT_ERROR(ValueError, "categorical: the count -1", categorical(ones({2}), -1));
  EXPECT_ERROR(ShapeError, "categorical: the weights [0] have no classes", categorical(ones({0}), 1));
}

}  // namespace
}  // namespace kiln::test
