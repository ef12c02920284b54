// rearrange, reduce and repeat.
#include "kiln/rearrange.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/creation.h"
#include "kiln/error.h"
#include "kiln/quantization.h"
#include "patterns/pattern_cache.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

TEST(Rearrange, DeducesTheRank) {
  const Tensor<4> x = counting({2, 4, 6, 3}).as<4>();
  const Tensor<3> patches = rearrange<"b (h p) (w q) c -> b (h w) (p q c)">(x, {{"p", 2}, {"q", 3}});
  expect_identical(patches, x.reshape({2, 2, 2, 2, 3, 3}).permute({0, 1, 3, 2, 4, 5}).reshape({2, 4, 18}));
  const Tensor<4> moved = rearrange<"... c->c ...">(x);
  expect_identical(moved, x.movedim(-1, 0));
  const Tensor<2> flat = rearrange<"b ... -> b (...)">(Tensor<dynamic>(x));
  expect_identical(flat, x.flatten<1>());
  const Tensor<dynamic> unknown = rearrange<"b ... -> ... b">(Tensor<dynamic>(x));
  expect_identical(unknown, x.movedim(0, -1));
  const Tensor<0, Int> total = reduce<"... ->">(x.to<Int>(), Reduction::max);
  expect_values(total, {143});
  const Tensor<2, Bool> spread = repeat<" -> 2 n">(scalar(true), {{"n", 3}});
  expect_type(spread, DType::boolean, {2, 3});
}

TEST(Rearrange, AddsAndDropsAxesOfSizeOne) {
  expect_tensor(rearrange(counting({1, 3, 1}), "() a 1 -> a () (1 1) 1"), {3, 1, 1, 1}, {0, 1, 2});
  expect_tensor(rearrange(counting({3}), "a ... -> (...) a"), {1, 3}, {0, 1, 2});
  expect_tensor(rearrange(scalar(5.0), "->"), {}, {5});
  expect_tensor(rearrange(ones({0, 6}), "a (b c) -> c (a b)", {{"c", 2}}), {2, 0}, {});
}

TEST(Rearrange, IsAViewWhereStridesAllow) {
  const auto x = counting({4, 6, 5}).permute({2, 0, 1}).flip(0);
  const Meter meter;
  const auto same = rearrange(x, "c a b -> c a b");
  const auto split = rearrange(x, "c (a p) b -> a (p b) c", {{"p", 2}});
  EXPECT_EQ(meter.kernels(), 0);
  const auto copied = rearrange(x, "c a b -> (c a) b");
  x(0, 0, 0) = -1;
  EXPECT_TRUE(same(0, 0, 0) == -1 && split(0, 0, 0) == -1 && copied(0, 0) == 4);

  const auto codes = quantize(counting({2, 3}), Scheme::int8_affine());
  EXPECT_EQ(rearrange(codes, "a b -> b a").dtype(), DType::qfloat);
  EXPECT_EQ(repeat(codes, "a b -> b a 2").dtype(), DType::f32);
}

/// "(f0 f1 f2) (f3 f4 f5) ..." for the factors in `order`.
std::string side_in_threes(const std::vector<std::size_t>& order) {
  std::string text;
  for (std::size_t i = 0; i < order.size(); ++i) {
    text += (i % 3 == 0 ? "(f" : " f") + std::to_string(order[i]) + (i % 3 == 2 ? ") " : "");
  }
  return text;
}

TEST(Rearrange, PermutesMoreFactorsThanATensorHasAxes) {
  constexpr std::size_t factors = 12;
  std::vector<std::size_t> from(factors);
  std::iota(from.begin(), from.end(), 0);
  Bindings twos;
  for (const std::size_t factor : from) twos.emplace_back("f" + std::to_string(factor), 2);
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const Values keys = uniform(factors, seed);
    std::vector<std::size_t> to = from;
    std::sort(to.begin(), to.end(), [&](std::size_t a, std::size_t b) { return keys[a] < keys[b]; });
    // Each factor is one bit of a position.
    Values expected;
    for (std::size_t position = 0; position < 4096; ++position) {
      std::size_t source = 0;
      for (std::size_t i = 0; i < factors; ++i) source |= (position >> (factors - 1 - i) & 1) << (factors - 1 - to[i]);
      expected.push_back(static_cast<double>(source));
    }
    const auto leaf = counting({8, 8, 8, 8}).require_grad();
    const auto x = seed % 2 == 0 ? leaf : leaf.transpose().contiguous().transpose();
    const auto y = rearrange(x, side_in_threes(from) + "->" + side_in_threes(to), twos);
    expect_tensor(y, {8, 8, 8, 8}, expected);
    expect_identical(backward(y, y.detach())[leaf], leaf);
  }
}

TEST(Rearrange, ManyFactorsThatMergeAgainAreStillAView) {
  const auto x = counting({8, 8, 8, 8}).transpose();
  const Bindings twos = {{"a", 2}, {"b", 2}, {"d", 2}, {"e", 2}, {"g", 2}, {"h", 2}, {"j", 2}, {"k", 2}};
  const auto y = rearrange(x, "(a b c) (d e f) (g h i) (j k l) -> (d e f) (g h i) (j k l) a (b c)", twos);
  x(0, 0, 0, 0) = -1;
  expect_identical(y, x.movedim(0, -1).reshape({8, 8, 8, 2, 4}));
  const auto sums = reduce(x, "(a b c) (d e f) (g h i) (j k l) -> (j k l) (d e f)", Reduction::sum, twos);
  expect_identical(sums, sum(x, {0, 2}).transpose());
}

TEST(ReduceByPattern, DropsNamesIntegersBlanksAndEllipses) {
  const auto x = counting({2, 4});
  expect_tensor(reduce(x, "a (b 2) -> b a", Reduction::max), {2, 2}, {1, 5, 3, 7});
  expect_tensor(reduce(x, "_ b -> 1 b", Reduction::mean), {1, 4}, {2, 3, 4, 5});
  expect_tensor(reduce(x, "a ... -> a ()", Reduction::prod), {2, 1}, {0, 840});
  expect_tensor(reduce(x, "_ _ ->", Reduction::sum), {}, {28});
  expect_tensor(reduce(ones({2, 0}), "a b -> a", Reduction::prod), {2}, {1, 1});
  expect_tensor(reduce(ones({2, 0}), "a b -> b", Reduction::max), {0}, {});
  EXPECT_ERROR(ShapeError, "reduce: [2, 0] by \"a b -> a\"", reduce(ones({2, 0}), "a b -> a", Reduction::min));
  EXPECT_ERROR(TypeError, "reduce: [2, 4]", reduce(x.to<Int>(), "a b -> a", Reduction::mean));
}

TEST(ReduceByPattern, ReadsItsInputOnce) {
  const auto x = counting({8, 64, 64});
  const Meter meter;
  reduce(x, "b (h 2) (w 2) -> b h w", Reduction::max).eval();
  EXPECT_EQ(meter.kernels(), 1);
}

TEST(RepeatByPattern, AddsAxesAnywhere) {
  const auto x = counting({2});
  expect_tensor(repeat(x, "a -> (a 2)"), {4}, {0, 0, 1, 1});
  expect_tensor(repeat(x, "a -> 2 (n a)", {{"n", 2}}), {2, 4}, repeated({0, 1}, 4));
  expect_tensor(repeat(x, "a -> a 0"), {2, 0}, {});
  const auto full_rank = counting({2, 2, 2, 2, 2, 2, 2, 2});
  const auto doubled = repeat(full_rank, "a b c d e f g h -> (a 2) (b 2) (c 2) d e f g (h 2)");
  const Range odd = {.start = 1, .step = 2};
  expect_identical(doubled.slice(odd, odd, odd, Range{}, Range{}, Range{}, Range{}, odd), full_rank);
}

TEST(RearrangeErrors, AFaultyPatternGivesItsColumn) {
  const auto x = counting({2, 3});
  EXPECT_ERROR(PatternError, "rearrange: pattern \"a b\", column 4: the pattern needs ->", rearrange(x, "a b"));
  EXPECT_ERROR(PatternError, "column 12: a pattern can have only one ->", rearrange(x, "a b -> b a -> a"));
  EXPECT_ERROR(PatternError, "column 2: a comma", rearrange(x, "a, b -> a b"));
  EXPECT_ERROR(PatternError, "column 1: this ( is never closed", rearrange(x, "(a b -> a b)"));
  EXPECT_ERROR(PatternError, "column 3: this is only before the ->", rearrange(x, "a b -> a"));
  EXPECT_ERROR(PatternError, "column 12: this is only after the ->", rearrange(x, "a b -> a b c"));
  EXPECT_ERROR(PatternError, "column 3: this name occurs twice", rearrange(x, "a a -> a"));
  EXPECT_ERROR(PatternError, "column 3: _ can only", rearrange(x, "a _ -> a _"));
  EXPECT_ERROR(PatternError, "column 3: an integer other than 1", rearrange(x, "a 3 -> 3 a"));
  EXPECT_ERROR(PatternError, "column 2: parentheses can hold only", rearrange(x, "(...) -> ..."));
  EXPECT_ERROR(PatternError, "column 13: a pattern can have only one ...", rearrange(x, "... -> ... (...)"));
  EXPECT_ERROR(PatternError, "column 24: a tensor has at most 8", rearrange(x, "a b -> a b 1 1 1 1 1 1 1"));
  EXPECT_ERROR(PatternError, "reduce: pattern \"a b -> a 2\", column 10", reduce(x, "a b -> a 2", Reduction::sum));
  EXPECT_ERROR(PatternError, "repeat: pattern \"a b -> a b ...\", column 12", repeat(x, "a b -> a b ..."));
  EXPECT_ERROR(PatternError, "column 3: this is only before", repeat(x, "a b -> a c"));
}

TEST(RearrangeErrors, AShapeThatDoesNotFitNamesTheTerm) {
  const auto x = counting({2, 3});
  EXPECT_ERROR(ShapeError, "rearrange: Shape [2, 3] does not match pattern \"a (b c) -> a b c\": for term (b c)",
               rearrange(x, "a (b c) -> a b c", {{"c", 2}}));
  EXPECT_ERROR(ShapeError, "b cannot be solved", rearrange(x, "a (b c) -> a b c"));
  EXPECT_ERROR(ShapeError, "the rank is 2, not 3", rearrange(x, "a b c -> a b c"));
  EXPECT_ERROR(ShapeError, "for term ()", rearrange(x, "a () -> a"));
  EXPECT_ERROR(ShapeError, "at most 8 axes", rearrange(x, "... -> ... 1 1 1 1 1 1 1"));
  EXPECT_ERROR(ShapeError, "the new axis c has no size; bind it, as in {{\"c\", 2}}", repeat(x, "a b -> a b c"));
  EXPECT_ERROR(ShapeError, "negative", repeat(x, "a b -> a b c", {{"c", -1}}));
  EXPECT_ERROR(ShapeError, "repeat: ", repeat(x, "a b -> a (b c)", {{"c", INT64_MAX}}));
  EXPECT_ERROR(ShapeError, "repeat: ", repeat(x, "a b -> a b c", {{"c", INT64_MAX}}));
}

TEST(RearrangePatterns, AreCachedForEachUse) {
  const auto kept = detail::cached_pattern("a b -> a", detail::PatternUse::reduce);
  EXPECT_EQ(detail::cached_pattern(std::string("a b -> a"), detail::PatternUse::reduce), kept);
  EXPECT_THROW(detail::cached_pattern("a b -> a", detail::PatternUse::rearrange), PatternError);
}

}  // namespace
}  // namespace kiln::test
