// The random number generator: its stream, its state, and the distributions that are drawn from it.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "backend/cpu/random/random_kernels.h"
#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

constexpr std::int64_t draws = 200'000;

/// The share of `events` that are true is within five standard errors of `probability`.
void expect_share(const Tensor<1, Bool>& events, double probability, Where where = Where::current()) {
  expect_within(mean(events.to<Float>()), {probability}, {5 * std::sqrt(probability * (1 - probability) / draws)},
                where);
}

TEST(Random, PhiloxGivesItsPublishedFirstBlock) {
  on_every_target([] {
    std::array<std::uint32_t, 4> words = {};
    detail::cpu::fill_random(detail::Distribution::bits, {}, DType::u64, 2, reinterpret_cast<std::byte*>(words.data()));
    EXPECT_EQ(words, (std::array<std::uint32_t, 4>{0x6627'E8D5, 0xE169'C58D, 0xBC57'AC4C, 0x9B00'DBD8}));
    seed(0);
    expect_values(rand({2}), {0x6627E8p-24, 0xE169C5p-24});
  });
}

TEST(Random, TheStreamIsTheSameOnAnyThreadCountAndTarget) {
  const auto draw = [] {
    seed(7);
    return std::array<AnyTensor, 4>{rand({50'001}), randint(-5, 1000, {50'001}), randn({50'001}, {.dtype = DType::f64}),
                                    randn({50'001})};
  };
  const ThreadCount one(1);
  const auto expected = draw();
  on_every_target([&] {
    const auto alone = draw();
    const ThreadCount several(3);
    const auto shared = draw();
    for (std::size_t i = 0; i < 4; ++i) expect_identical(shared[i], alone[i]);
    for (std::size_t i = 0; i < 3; ++i) expect_identical(shared[i], expected[i]);
    // The normal values are products of a logarithm's root and a sine or cosine, which round differently without FMA.
    expect_near(shared[3], expected[3].to_vector<double>(), 8 * f32_epsilon);
  });
}

TEST(Random, AGeneratorResumesFromItsStateAndLeavesTheDefaultAlone) {
  seed(3);
  Generator generator(42);
  const Tensor<1> first = randn({5}, {.generator = &generator});
  const Generator::State state = generator.state();
  const Tensor<1> second = randn({5}, {.generator = &generator});
  EXPECT_FALSE(any(first == second).item<bool>());
  EXPECT_EQ(default_generator().state(), (Generator::State{.seed = 3}));
  default_generator().set_state(state);
  expect_identical(randn({5}), second);
}

TEST(Random, ThreadsThatShareAGeneratorDrawDifferentBlocks) {
  Generator generator(1);
  std::array<std::vector<double>, 4> drawn;
  in_parallel(4, [&](int thread) {
    for (int i = 0; i < 500; ++i) {
      drawn.at(static_cast<std::size_t>(thread))
          .push_back(rand({1}, {.dtype = DType::f64, .generator = &generator}).item<double>());
    }
  });
  Values together;
  for (const Values& part : drawn) together.insert(together.end(), part.begin(), part.end());
  std::sort(together.begin(), together.end());
  EXPECT_EQ(std::adjacent_find(together.begin(), together.end()), together.end());
}

TEST(Random, UniformValuesFillTheUnitIntervalWithoutItsEnd) {
  seed(1);
  for (const DType dtype : float_dtypes) {
    const Tensor<1> x = rand({draws}, {.dtype = dtype});
    EXPECT_EQ(x.dtype(), dtype);
    EXPECT_TRUE(all((x >= 0) & (x < 1)).item<bool>());
    for (const double bound : {0.125, 0.5, 0.875}) expect_share(x < bound, bound);
  }
}

TEST(Random, NormalValuesFollowTheirDistributionAndPairsAreIndependent) {
  on_every_target([] {
    seed(2);
    for (const DType dtype : {DType::f32, DType::f64}) {
      const Tensor<2> pairs = randn({draws, 2}, {.dtype = dtype});
      const Tensor<1> x = pairs.slice(Range{}, 0);
      const Tensor<1> y = pairs.slice(Range{}, 1);
      for (const double bound : {-3.0, -1.0, 0.0, 0.3, 2.0}) {
        const double below = std::erfc(-bound / std::sqrt(2.0)) / 2;
        expect_share(x < bound, below);
        expect_share(y < bound, below);
        expect_share((x < bound) & (y < bound), below * below);
      }
    }
  });
}

TEST(Random, IntegersCoverTheirRangeEvenly) {
  seed(3);
  const Tensor<1, Int> x = randint(-2, 3, {draws}, {.dtype = DType::i8});
  for (int value = -2; value < 3; ++value) expect_share(x == value, 0.2);
  expect_share(randint(INT64_MIN, INT64_MAX, {draws}) < 0, 0.5);
  EXPECT_ERROR(ValueError, "randint: there is no integer from 3", randint(3, 3, {1}));
  EXPECT_ERROR(ValueError, "256 is outside the range of u8", randint(0, 257, {1}, {.dtype = DType::u8}));
  EXPECT_ERROR(TypeError, "rand: i32", rand({1}, {.dtype = DType::i32}));
  EXPECT_ERROR(ShapeError, "randn: [-1]", randn({-1}));
}

TEST(Random, HugeRangesAreUniform) {
  seed(5);
  constexpr std::int64_t third = std::int64_t{1} << 61;
  const Tensor<1, Int> x = randint(0, 3 * third, {draws});
  expect_share(x < third, 1.0 / 3);
  expect_share(x < 2 * third, 2.0 / 3);
  expect_share(x % 3 == 0, 1.0 / 3);
  EXPECT_TRUE(all((x >= 0) & (x < 3 * third)).item<bool>());
  // The width of this range is beyond i64.
  const Tensor<1, Int> y = randint(-3 * third, 3 * third, {draws});
  expect_share(y < -third, 1.0 / 3);
  EXPECT_TRUE(all((y >= -3 * third) & (y < 3 * third)).item<bool>());
  EXPECT_EQ(default_generator().state().offset, std::uint64_t{draws});
}

TEST(Random, AnIntegerIsTheRemainderOfItsBitsUnlessTheyAreRejected) {
  std::array<std::uint64_t, 100> bits = {};
  detail::cpu::fill_random(detail::Distribution::bits, {.seed = 6}, DType::u64, bits.size(),
                           reinterpret_cast<std::byte*>(bits.data()));
  for (const std::uint64_t range : {std::uint64_t{10}, std::uint64_t{1'000'000'000'000}, std::uint64_t{3} << 61}) {
    seed(6);
    const auto drawn = randint(0, static_cast<std::int64_t>(range), {100}).to_vector<std::uint64_t>();
    for (std::size_t i = 0; i < bits.size(); ++i) {
      EXPECT_EQ(drawn[i] == bits.at(i) % range, bits.at(i) < UINT64_MAX / range * range) << range << ", element " << i;
    }
  }
}

TEST(Random, EveryPermutationIsEquallyLikely) {
  seed(4);
  Values large = randperm(5000).to_vector<double>();
  EXPECT_NE(large, sequence(5000));
  std::sort(large.begin(), large.end());
  EXPECT_EQ(large, sequence(5000));
  expect_type(randperm(0), DType::i64, {0});

  std::map<Values, int> seen;
  for (int i = 0; i < 6000; ++i) ++seen[randperm(3).to_vector<double>()];
  EXPECT_EQ(seen.size(), 6U);
  for (const auto& [order, times] : seen) EXPECT_NEAR(times, 1000, 5 * std::sqrt(6000.0 * 5 / 36));
}

}  // namespace
}  // namespace kiln::test
