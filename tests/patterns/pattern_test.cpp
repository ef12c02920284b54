// The pattern language: parsing, matching and the cache.
#include "kiln/pattern.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "kiln/error.h"
#include "patterns/pattern_cache.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

ShapeMatch match_pattern(std::string_view pattern, const Shape& shape, const Bindings& bindings = {}) {
  return ShapePattern::parse(pattern).match(shape, bindings);
}

bool fits_pattern(std::string_view pattern, const Shape& shape, const Bindings& bindings = {}) {
  return ShapePattern::parse(pattern).matches(shape, bindings);
}

TEST(Contracts, APatternCanBeKeptPrintedAndMatched) {
  std::string text = "  b\t... ( h  p )(w p)\n_ 3 (c)";
  const ShapePattern pattern = ShapePattern::parse(text);
  text.assign(text.size(), '?');
  std::ostringstream stream;
  stream << pattern;
  EXPECT_EQ(stream.str(), "b ... (h p) (w p) _ 3 (c)");
  EXPECT_EQ(ShapePattern::parse(to_string(pattern)), pattern);
  EXPECT_NE(ShapePattern::parse("b"), pattern);

  const ShapeMatch match = pattern.match({2, 6, 7, 20, 16, 9, 3, 1}, {{"p", 4}});
  EXPECT_EQ((Shape{match["b"], match["h"], match["w"], match["p"], match["c"]}), (Shape{2, 5, 4, 4, 1}));
  EXPECT_EQ(match.ellipsis(), (Shape{6, 7}));
  EXPECT_ERROR(PatternError, "\"z\" is not a name", match["z"]);
}

TEST(Contracts, EachKindOfTerm) {
  EXPECT_EQ(match_pattern("Batch_2 _x", {5, 6})["_x"], 6);
  EXPECT_TRUE(fits_pattern("3 0", {3, 0}));
  EXPECT_FALSE(fits_pattern("3", {4}));
  EXPECT_TRUE(fits_pattern("_ _", {3, 4}));
  EXPECT_FALSE(fits_pattern("_", {}));
  EXPECT_EQ(match_pattern("(2 n 3)", {24})["n"], 4);
  EXPECT_TRUE(fits_pattern("9223372036854775807", {INT64_MAX}));
}

TEST(Contracts, AnEllipsisIsAnyNumberOfAxes) {
  EXPECT_EQ(match_pattern("...", {}).ellipsis(), Shape{});
  EXPECT_EQ(match_pattern("a ... b", {1, 2}).ellipsis(), Shape{});
  EXPECT_EQ(match_pattern("... 3", {1, 2, 3}).ellipsis(), (Shape{1, 2}));
  EXPECT_EQ(match_pattern("1 ...", {1, 2, 3}).ellipsis(), (Shape{2, 3}));
  EXPECT_EQ(match_pattern("a b c d ... e f g h", {1, 2, 3, 4, 5, 6, 7, 8})["h"], 8);
}

TEST(Contracts, TheEmptyPatternMatchesRankZero) {
  EXPECT_TRUE(fits_pattern("", {}));
  EXPECT_TRUE(fits_pattern("  ", {}));
  EXPECT_FALSE(fits_pattern("", {1}));
}

TEST(Contracts, ANameHasOneSize) {
  EXPECT_EQ(match_pattern("n n", {3, 3})["n"], 3);
  EXPECT_FALSE(fits_pattern("n n", {3, 4}));
  EXPECT_EQ(match_pattern("(n 2 n)", {98})["n"], 7);
  EXPECT_EQ(match_pattern("(n n)", {3037000499LL * 3037000499LL})["n"], 3037000499);
  EXPECT_EQ(match_pattern("(n n n)", {1000})["n"], 10);
  EXPECT_ERROR(ContractError, "n^2 = 50 has no whole solution", match_pattern("(n n)", {50}));
  EXPECT_FALSE(fits_pattern("(n n)", {INT64_MAX}));
}

TEST(Contracts, UnknownsAreSolvedInAnyOrder) {
  EXPECT_EQ(match_pattern("(h p) p", {20, 4})["h"], 5);

  // Each term of this chain needs the one before it, wherever the shuffle puts that.
  std::mt19937 random(1);
  std::vector<int> order = {0, 1, 2, 3, 4, 5, 6, 7};
  for (int trial = 0; trial < 200; ++trial) {
    std::shuffle(order.begin(), order.end(), random);
    Shape sizes;
    while (sizes.rank() < max_rank) sizes.push_back(1 + static_cast<std::int64_t>(random() % 9));
    std::string pattern;
    Shape shape;
    for (const int i : order) {
      pattern += i == 0 ? "n0 " : fmt::format("(n{} n{}) ", i, i - 1);
      shape.push_back(i == 0 ? sizes[0] : sizes[i] * sizes[i - 1]);
    }
    const ShapeMatch match = match_pattern(pattern, shape);
    for (const int i : order) ASSERT_EQ(match[fmt::format("n{}", i)], sizes[i]) << pattern;
  }
}

TEST(Contracts, BadSyntaxNamesTheColumn) {
  const auto parse = ShapePattern::parse;
  EXPECT_ERROR(PatternError, "pattern \"a, b\", column 2: a pattern holds names", parse("a, b"));
  EXPECT_ERROR(PatternError, "column 3:", parse("a -1"));
  EXPECT_ERROR(PatternError, "column 2:", parse("2x"));
  EXPECT_ERROR(PatternError, "column 3:", parse("a .."));
  EXPECT_ERROR(PatternError, "column 4:", parse("...."));
  EXPECT_ERROR(PatternError, "column 2:", parse("a..."));
  EXPECT_ERROR(PatternError, "column 1:", parse("\xC3\xA9"));
  EXPECT_THROW((void)parse(std::string_view("a\0", 2)), PatternError);
  EXPECT_ERROR(PatternError, "column 7: a pattern can have only one ...", parse("... a ..."));
  EXPECT_ERROR(PatternError, "column 3: this ( is never closed", parse("a (b c"));
  EXPECT_ERROR(PatternError, "column 4: this ) closes nothing", parse("a b)"));
  EXPECT_ERROR(PatternError, "column 3: the parentheses are empty", parse("a ( )"));
  EXPECT_ERROR(PatternError, "column 4: parentheses can hold only", parse("(a (b c))"));
  EXPECT_ERROR(PatternError, "column 4: parentheses can hold only", parse("(a _)"));
  EXPECT_ERROR(PatternError, "column 2: parentheses can hold only", parse("(... a)"));
  EXPECT_ERROR(PatternError, "column 3: this integer does not fit", parse("a 9223372036854775808"));

  std::string longest;
  for (int i = 0; i < 64; ++i) longest += "1 ";
  EXPECT_TRUE(fits_pattern(fmt::format("({})", longest), {1}));
  EXPECT_FALSE(fits_pattern(longest, {1}));
  EXPECT_ERROR(PatternError, "column 129: a pattern can have at most 64", parse(longest + "1"));
}

TEST(Contracts, RandomTextIsRejectedOrPrintsAsItself) {
  const std::vector<std::string> pieces = {" ", " ", " ", "a", "b", "_", "0", "3", "(", ")", "...", "."};
  std::mt19937 random(2);
  int parsed = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text;
    for (auto length = random() % 9; length > 0; --length) text += pieces[random() % pieces.size()];
    if (detail::PatternParser::parse(text).fault != detail::PatternFault::none) continue;
    const ShapePattern pattern = ShapePattern::parse(text);
    const ShapePattern printed = ShapePattern::parse(to_string(pattern));
    ASSERT_EQ(printed, pattern) << text;
    ASSERT_EQ(printed.matches({3, 0}), pattern.matches({3, 0})) << text;
    ++parsed;
  }
  EXPECT_GT(parsed, 300);
}

TEST(Contracts, UnusedBindingsAreIgnored) {
  const Bindings shared = {{"p", 4}, {"c", std::size_t{3}}, {"unused", -1}, {"p", 4}};
  EXPECT_EQ(match_pattern("(h p)", {8}, shared)["h"], 2);
  EXPECT_EQ(match_pattern("n c", {8, 3}, shared)["n"], 8);
  EXPECT_THROW((void)match_pattern("n", {8}, shared)["p"], PatternError);
}

TEST(Contracts, ImpossibleBindingsAndShapesDoNotMatch) {
  EXPECT_ERROR(ContractError, "p is bound to the negative size -4", match_pattern("(p p)", {16}, {{"p", -4}}));
  EXPECT_ERROR(ContractError, "p is bound to 4 and to 2", match_pattern("p", {4}, {{"p", 4}, {"p", 2}}));
  EXPECT_ERROR(ContractError, "axis 1 has a negative size", match_pattern("a b", {1, -1}));
}

TEST(Contracts, AMismatchNamesShapePatternTermAndKnownSizes) {
  EXPECT_ERROR(ContractError,
               "Shape [2, 21, 3] does not match pattern \"b (h p) c\": for term (h p), axis 1 has size 21, but that is "
               "not divisible by 4; known sizes [b=2, p=4] at ",
               match_pattern("b (h p) c", {2, 21, 3}, {{"p", 4}}));
  EXPECT_ERROR(ContractError, "for term c, axis 2 has size 4, but the term is 3; known sizes [c=3]",
               match_pattern("... c", {1, 2, 4}, {{"c", 3}}));
  EXPECT_ERROR(ContractError, "for term 3, axis 0 has size 4, but the term is 3", match_pattern("3", {4}));
  EXPECT_ERROR(ContractError, "for term (a b), axis 2 has size 7, but the term is 6; known sizes [a=2, b=3]",
               match_pattern("a b (a b)", {2, 3, 7}));
}

TEST(Contracts, AWrongRankDoesNotMatch) {
  EXPECT_ERROR(ContractError, "the rank is 3, not 2, so axis 2 has no term", match_pattern("a b", {1, 2, 3}));
  EXPECT_ERROR(ContractError, "the rank is 1, not 2, so term b has no axis", match_pattern("a b", {1}));
  EXPECT_ERROR(ContractError, "the rank is 1, not 2 or more, so term b has no axis", match_pattern("a ... b", {1}));
  EXPECT_ERROR(ContractError, "the rank is 0, not 1 or more, so term a has no axis", match_pattern("a ...", {}));
}

TEST(Contracts, UnsolvableUnknownsDoNotMatch) {
  EXPECT_ERROR(ContractError, "h cannot be solved beside another unknown; known sizes [b=2]",
               match_pattern("(h w) b", {12, 2}));
  EXPECT_ERROR(ContractError, "h cannot be solved beside a zero factor", match_pattern("(h p)", {0}, {{"p", 0}}));
  EXPECT_ERROR(ContractError, "h cannot be solved beside a zero factor", match_pattern("(h 0)", {0}));
}

TEST(Contracts, EmptyAxesMatch) {
  EXPECT_EQ(match_pattern("(h 4)", {0})["h"], 0);
  EXPECT_EQ(match_pattern("(h p) p h", {0, 0, 5})["h"], 5);
  EXPECT_ERROR(ContractError, "has size 5, but the term is 0", match_pattern("(h p)", {5}, {{"p", 0}}));
}

TEST(Contracts, ProductsDoNotWrapAround) {
  const Bindings huge = {{"a", std::int64_t{1} << 32}};
  EXPECT_ERROR(ContractError, "the term is 2^63 or more", match_pattern("(a a)", {0}, huge));
  EXPECT_ERROR(ContractError, "not divisible by 2^63 or more", match_pattern("(a a n)", {8}, huge));
  EXPECT_EQ(match_pattern("(a a n)", {0}, huge)["n"], 0);
  EXPECT_TRUE(fits_pattern("(a a 0)", {0}, huge));
}

TEST(Contracts, ParsedPatternsAreCachedWithinABound) {
  const auto kept = detail::cached_pattern("b c");
  EXPECT_EQ(detail::cached_pattern(std::string("b c")), kept);

  std::vector<std::weak_ptr<const detail::ParsedPattern>> seen(5000);
  for (std::size_t i = 0; i < seen.size(); ++i) seen[i] = detail::cached_pattern(fmt::format("n {}", i));
  std::erase_if(seen, [](const auto& pattern) { return pattern.expired(); });
  EXPECT_LE(seen.size(), detail::pattern_cache_capacity);
  EXPECT_EQ(detail::cached_pattern(std::string(detail::longest_cached_pattern + 1, 'n')).use_count(), 1);
  EXPECT_EQ(kept->words[1].text, "c");
}

TEST(Contracts, ThreadsShareTheCache) {
  in_parallel(4, [](int /*thread*/) {
    for (int i = 0; i < 5000; ++i) {
      const int factor = 1 + i % 600;
      ASSERT_EQ(match_pattern(fmt::format("(n {})", factor), {7 * factor})["n"], 7);
    }
  });
}

}  // namespace
}  // namespace kiln::test
