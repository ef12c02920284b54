// einsum: its ranks, costs and errors, and random equations against the definition.
#include "kiln/einsum.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/products.h"
#include "patterns/contraction_order.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Einsum, DeducesTheRank) {
  const Tensor<3> x = counting({2, 3, 3}).as<3>();
  const Tensor<1> traces = einsum<"b i i -> b">(x);
  expect_values(traces, {12, 39});
  const Tensor<4> broadcast = einsum<"... i j, ... j k -> ... i k">(x, ones({5, 1, 3, 4}));
  expect_type(broadcast, DType::f32, {5, 2, 3, 4});
  const Tensor<dynamic> unknown = einsum<"... i, i -> ...">(Tensor<dynamic>(x), ones({3}));
  expect_values(unknown, {3, 12, 21, 30, 39, 48});
  const Tensor<0, Int> total = einsum<"row,row,->">(ints({1, 2}), ints({3, 4}), scalar(2));
  expect_values(total, {22});
}

TEST(Einsum, IntegersKeepTheirDtypeAndWrap) {
  const auto x = ints({100, 100, 100}, {1, 3}, DType::i8);
  expect_identical(einsum("i j -> i", x), ints({44}, {1}, DType::i8));
  expect_identical(einsum("i j, k j -> i k", x.expand({2, 3}), x.expand({2, 3})),
                   ints(repeated({48}, 4), {2, 2}, DType::i8));
}

TEST(Einsum, MatchesTheDefinitionOnRandomEquations) {
  constexpr int names = 6;
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    const Values dice = whole_numbers(200, seed, 0, 59);
    auto roll = [next = dice.begin()](int sides) mutable { return static_cast<int>(*next++) % sides; };
    Shape sizes;
    for (int name = 0; name < names; ++name) sizes.push_back(2 + roll(2));

    std::string pattern;
    std::vector<Axes> labels(static_cast<std::size_t>(1 + roll(seed % 10 == 0 ? 12 : 4)));
    std::vector<Tensor<dynamic>> operands;
    Shape space = {1, 1, 1, 1, 1, 1};
    Axes result;
    unsigned used = 0;
    for (Axes& own : labels) {
      const int broadcast = roll(12);
      Shape shape;
      for (int axis = roll(5); axis > 0; --axis) {
        const int name = roll(names);
        own.push_back(name);
        shape.push_back(name == broadcast ? 1 : sizes[name]);
        space[name] = std::max(space[name], shape.back());
        if ((used >> name & 1) == 0 && roll(2) == 0) result.push_back(name);
        used |= 1U << name;
        pattern += " n" + std::to_string(name);
      }
      pattern += &own == &labels.back() ? " ->" : ",";
      const auto x = floats(whole_numbers(element_count(shape), seed + operands.size(), -2, 2), shape, DType::f64);
      operands.push_back(x.rank() >= 2 && roll(2) == 0 ? x.transpose().contiguous().transpose() : x);
    }
    if (!result.empty()) std::rotate(result.begin(), result.begin() + roll(result.rank()), result.end());
    Shape result_shape;
    for (const std::int64_t name : result) {
      pattern += " n" + std::to_string(name);
      result_shape.push_back(space[name]);
    }

    std::vector<Values> elements;
    elements.reserve(operands.size());
    for (const auto& x : operands) elements.push_back(x.to_vector<double>());
    Values expected(static_cast<std::size_t>(element_count(result_shape)));
    Indices index = {0, 0, 0, 0, 0, 0};
    const auto position = [&](const Axes& own, const Shape& shape) {
      std::int64_t at = 0;
      for (int axis = 0; axis < own.rank(); ++axis) at = at * shape[axis] + index[own[axis]] % shape[axis];
      return static_cast<std::size_t>(at);
    };
    do {
      double product = 1;
      for (std::size_t i = 0; i < operands.size(); ++i)
        product *= elements[i][position(labels[i], operands[i].shape())];
      expected[position(result, result_shape)] += product;
    } while (advance(index, space));
    SCOPED_TRACE(pattern);
    expect_tensor(einsum(pattern, operands), result_shape, expected);
  }
}

TEST(Einsum, IsOneMatmulWithNoCopyWhereStridesAllow) {
  const auto x = counting({3, 40, 4, 24});
  const auto weight = counting({4, 24, 50});
  const auto expect_one_kernel = [](const char* pattern, const Tensor<dynamic>& a, const Tensor<dynamic>& b) {
    const Meter meter;
    einsum(pattern, a, b).eval();
    EXPECT_TRUE(meter.kernels() == 1 && meter.bytes_copied() == 0) << pattern;
  };
  expect_one_kernel("b i h d, b j h d -> b h i j", x, x);
  expect_one_kernel("b i h d, b j h d -> h b j i", x, x);
  expect_one_kernel("b i h d, h d o -> b i o", x, weight);
  expect_one_kernel("b i d h, o d h -> o b i", x.transpose(), weight.permute({2, 1, 0}));
  expect_one_kernel("b i h d, b i h d -> b i", x, x);
}

TEST(Einsum, MultipliesInTheCheapestOrder) {
  const auto tall = ones({2000, 4}).eval();
  const Meter meter;
  const auto product = einsum("a i, b i, b j -> a j", tall, tall, tall);
  // The product is still pending, and so holds its operands: here a [4, 4] matrix, not a [2000, 2000] one.
  EXPECT_LE(meter.live_bytes(), tall.byte_size() + 1024);
  expect_all(product, 8000);

  // The textbook chain, whose best order is (0 (1 2)) ((3 4) 5).
  const detail::LabelSizes sizes = {30, 35, 15, 5, 10, 20, 25};
  detail::PoolVector<detail::LabelSet> chain;
  chain.reserve(6);
  for (int i = 0; i < 6; ++i) chain.emplace_back(3U << i);
  const detail::PoolVector<std::pair<std::size_t, std::size_t>> best = {{1, 2}, {0, 6}, {3, 4}, {8, 5}, {7, 9}};
  EXPECT_EQ(detail::contraction_order(chain, 0b1000001, sizes), best);
}

/// The multiplications of the chosen order, for operands whose labels each occur twice, or else in the result.
std::int64_t planned_multiplications(detail::PoolVector<detail::LabelSet> operands, const detail::LabelSizes& sizes) {
  detail::LabelSet result;
  for (const detail::LabelSet& labels : operands) result ^= labels;
  std::int64_t total = 0;
  for (const auto& [left, right] : detail::contraction_order(operands, result, sizes)) {
    std::int64_t volume = 1;
    for (std::size_t label = 0; label < sizes.size(); ++label)
      volume *= operands[left][label] || operands[right][label] ? sizes[label] : 1;
    total += volume;
    operands.push_back(operands[left] ^ operands[right]);
  }
  return total;
}

TEST(Einsum, ALongChainOfMatricesBeginsAtItsVectorInAnyOrderOfOperands) {
  for (const std::size_t matrices : {8U, 11U, 31U}) {
    for (std::uint64_t seed = 0; seed < 6; ++seed) {
      const Values lengths = whole_numbers(32, seed, seed % 2 == 0 ? 200 : 2, 200);
      detail::LabelSizes sizes = {};
      std::ranges::transform(lengths, sizes.begin(), [](double length) { return static_cast<std::int64_t>(length); });
      detail::PoolVector<detail::LabelSet> chain;
      std::int64_t from_the_vector = 0;
      for (std::size_t i = 0; i < matrices; ++i) {
        chain.emplace_back(std::uint64_t{3} << i);
        from_the_vector += sizes[i] * sizes[i + 1];
      }
      chain.emplace_back(std::uint64_t{1} << matrices);
      const Values indices = whole_numbers(32, seed, 0, static_cast<int>(matrices));
      for (std::size_t i = 0; seed > 1 && i < chain.size(); ++i)
        std::swap(chain[i], chain[static_cast<std::size_t>(indices[i])]);
      EXPECT_LE(planned_multiplications(chain, sizes), from_the_vector) << matrices << " matrices, seed " << seed;
    }
  }
}

TEST(Einsum, SaysWhatIsWrong) {
  const auto x = counting({2, 3});
  EXPECT_ERROR(PatternError, "column 8: this is only after the ->; names are words separated by spaces",
               einsum("ij,jk->ik", x, x));
  EXPECT_ERROR(PatternError, "names are words", einsum("...ij->...ji", x));
  EXPECT_ERROR(ShapeError, "the rank of operand 0 is 2, not 1; names are words", einsum("ij,ij->", x, x));
  EXPECT_ERROR(PatternError, "is for 2 operands, not 1", einsum("i j, j -> i", x));
  EXPECT_ERROR(PatternError, "is for 1 operands, not 0", einsum("->", std::vector<Tensor<0>>()));
  EXPECT_ERROR(PatternError, "column 10: this name occurs twice", einsum("i j -> i i", x));
  EXPECT_ERROR(PatternError, "column 4: an einsum pattern holds only", einsum("i (j k) -> i", x));
  EXPECT_ERROR(PatternError, "column 32: einsum takes at most 32", einsum(std::string(32, ',') + "->", x));
  EXPECT_ERROR(ShapeError, "einsum: [2, 3], [2, 3] by \"i j, j k -> i k\": j has sizes 3 and 2",
               einsum("i j, j k -> i k", x, x));
  EXPECT_ERROR(ShapeError, "the diagonal i has sizes 1 and 3", einsum("i i -> i", ones({1, 3})));
  EXPECT_ERROR(ShapeError, "an axis of ... has sizes 2 and 3", einsum("..., ... -> ...", x, x.transpose()));
  EXPECT_ERROR(ShapeError, "more than 8 axes", einsum("..., i -> ... i", ones({1, 1, 1, 1, 1, 1, 1, 1}), ones({2})));
  EXPECT_ERROR(TypeError, "einsum", einsum("i, i ->", ints({1}, {1}, DType::u64), ints({1})));
  const auto huge = ones({1}).expand({std::int64_t{1} << 40});
  EXPECT_ERROR(ShapeError, "einsum", einsum("i, j -> i j", huge, huge));
}

}  // namespace
}  // namespace kiln::test
