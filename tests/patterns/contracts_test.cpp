// The checker that `assert_tensor` returns, and `unpack`.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

template <class... Ts>
std::array<std::int64_t, sizeof...(Ts)> unpacked(Ts... sizes) {
  return {sizes...};
}

/// `broken`, which is written on the caller's line, throws a `ContractError` of exactly `text` and that line.
void expect_broken_here(const std::string& text, const auto& broken, Where where = Where::current()) {
  try {
    broken();
    ADD_FAILURE_AT(where.file_name(), static_cast<int>(where.line())) << "nothing was thrown";
  } catch (const ContractError& error) {
    EXPECT_EQ(error.what(), fmt::format("{} at {}:{}", text, where.file_name(), where.line()));
  }
}

TEST(Contracts, AssertionsChain) {
  const Tensor<2> x = {{1.0}, {2.0}};
  const auto [rows] = assert_tensor(x)
                          .has_dims({2, 1})
                          .has_named_dims({{"rows", 2}, {"cols", std::size_t{1}}})
                          .has_dtype(DType::f32)
                          .is_finite()
                          .equals({{1.0}, {2.0}})
                          .is_close(x + 1e-6)
                          .has_pattern("_ 1")
                          .unpacks_shape({"rows"}, "rows 1");
  EXPECT_EQ(rows, 2);
}

TEST(Contracts, MessagesEndWithTheCallersFileAndLine) {
  const auto check = assert_tensor(zeros({2, 1}));
  std::string text = "Expected tensor to have dimensions [1, 2], but got [2, 1]";
  expect_broken_here(text, [&] { check.has_dims({1, 2}); });
  expect_broken_here(text, [&] { check.equals(zeros({1, 2})); });
  text = "Expected dims [rows=1, cols=2], found [rows=2, cols=1]";
  expect_broken_here(text, [&] { check.has_named_dims({{"rows", 1}, {"cols", 2}}); });
  text = "Expected tensor to have dtype f64, but got f32";
  expect_broken_here(text, [&] { check.has_dtype(DType::f64); });
  text = "Expected tensor to be finite, but 1 of 1 elements are not; the first, at [], is inf";
  expect_broken_here(text, [&] { assert_tensor(scalar(inf)).is_finite(); });
  text = "Expected tensors to be close (absolute 1e-8, relative 1e-5), but 2 of 2 elements differ; ";
  text += "the worst, at [0, 0], is 0.0 instead of 1.0";
  expect_broken_here(text, [&] { check.is_close(ones({2, 1})); });
  text = "Shape [2, 1] does not match pattern \"n n\": for term n, axis 1 has size 1, but the term is 2; ";
  text += "known sizes [n=2]";
  expect_broken_here(text, [&] { check.has_pattern("n n"); });
  expect_broken_here(text, [&] { check.unpacks_shape({"n"}, "n n"); });
  expect_broken_here(text, [&] { check.try_unpacks_shape({"n"}, "n n").value(); });
  expect_broken_here(text, [&] { unpack<"n", "n n">(zeros({2, 1})); });
  expect_broken_here(text, [&] { ShapePattern::parse("n n").match({2, 1}); });
}

TEST(Contracts, DimsOfDynamicRankAreCheckedAtRunTime) {
  const Tensor<dynamic> x = zeros(Shape{2, 0});
  const std::vector<NamedSize> names = {{"rows", 2}, {"cols", 0}};
  assert_tensor(x).has_dims({2, 0}).has_dims(x.shape()).has_dims(std::vector{2, 0}).has_named_dims(names);
  assert_tensor(scalar(1)).has_dims({}).has_named_dims({}).has_pattern("");
  EXPECT_ERROR(ContractError, "dimensions [2], but got [2, 0]", assert_tensor(x).has_dims({2}));
  EXPECT_ERROR(ContractError, "[rows=2], found [2, 0]", assert_tensor(AnyTensor(x)).has_named_dims({{"rows", 2}}));
  EXPECT_ERROR(ContractError, "[a=2, b=0, c=1], found [2, 0]",
               assert_tensor(x).has_named_dims({{"a", 2}, {"b", 0}, {"c", 1}}));
}

TEST(Contracts, ACheckerOutlivesItsArgumentAndItsChain) {
  const auto& check = assert_tensor(arange(3) + 1).has_dims({3});
  check.equals({1, 2, 3});
}

TEST(Contracts, AHandleToNothingThrows) { EXPECT_THROW(assert_tensor(Tensor<1>()).is_finite(), ValueError); }

TEST(Contracts, IsFiniteCountsAndShowsTheFirstOffender) {
  for (const DType dtype : float_dtypes) {
    assert_tensor(floats({0, -60000}, {2}, dtype)).is_finite();
    EXPECT_ERROR(ContractError, "2 of 4 elements are not; the first, at [1, 0], is -inf",
                 assert_tensor(floats({1, -inf, 2, not_a_number}, {2, 2}, dtype).transpose()).is_finite());
  }
  for (const std::int64_t length : lengths) {
    const Tensor<1> x = ones({length});
    x(-1) = 0;
    EXPECT_ERROR(ContractError, fmt::format("at [{}], is NaN", length - 1), assert_tensor(x / x).is_finite());
  }
  assert_tensor(arange(3)).is_finite();
  assert_tensor(zeros({0, 3})).is_finite();
}

TEST(Contracts, EqualsCountsAndShowsTheWorstDifference) {
  const Tensor<2> x = {{1.0, 2.5}, {3.1, 4.0}};
  EXPECT_ERROR(ContractError, "to be equal, but 2 of 4 elements differ; the worst, at [1, 0], is 3.1 instead of -3.0",
               assert_tensor(x).equals({{1.0, 2.0}, {-3.0, 4.0}}));
  const Tensor<1, Bool> flags = {true, true};
  EXPECT_ERROR(ContractError, "at [1], is true instead of false", assert_tensor(flags).equals({true, false}));
  assert_tensor(zeros({3, 0})).equals(ones({3, 0}));
}

TEST(Contracts, EqualsFollowsIeeeAndNaNIsTheWorst) {
  assert_tensor(floats({0.0, inf, -inf})).equals(floats({-0.0, inf, -inf}));
  EXPECT_ERROR(ContractError, "3 of 3 elements differ; the worst, at [1], is NaN instead of NaN",
               assert_tensor(floats({inf, not_a_number, 9})).equals(floats({0, not_a_number, 0})));
}

TEST(Contracts, EqualsIsExactFor64BitIntegers) {
  const Tensor<1, Int> large = {INT64_MAX, INT64_MIN};
  assert_tensor(large).equals(large.clone());
  EXPECT_ERROR(ContractError,
               "1 of 2 elements differ; the worst, at [0], is 9223372036854775807 instead of 92233720368",
               assert_tensor(large).equals({INT64_MAX - 1, INT64_MIN}));
  EXPECT_ERROR(ContractError, "2 of 2", assert_tensor(large).equals(large.flip(0)));
  EXPECT_ERROR(ContractError, "1 of 2",
               assert_tensor(large).is_close({INT64_MAX - 2, INT64_MIN + 3}, {.absolute = 2, .relative = 0}));

  const auto wide = to_tensor(std::array<std::uint64_t, 2>{7, UINT64_MAX});
  const Tensor<1, Int> same_bits = {7, -1};
  EXPECT_ERROR(ContractError, "is 18446744073709551615 instead of -1", assert_tensor(wide).equals(same_bits));
  EXPECT_ERROR(ContractError, "is -1 instead of 18446744073709551615", assert_tensor(same_bits).equals(wide));
  EXPECT_ERROR(ContractError, "1 of 2",
               assert_tensor(wide).equals(to_tensor(std::array<std::uint64_t, 2>{7, UINT64_MAX - 1})));
}

TEST(Contracts, EqualsComparesValuesAcrossDtypesButNotShapesOrKinds) {
  for (const DType dtype : float_dtypes) assert_tensor(floats({1, 0.5}, {2}, dtype)).equals(floats({1, 0.5}));
  for (const DType dtype : int_dtypes) assert_tensor(ints({1, 100}, {2}, dtype)).equals(ints({1, 100}));
  EXPECT_ERROR(ContractError, "1 of 1", assert_tensor(floats({0.1})).equals(floats({0.1}, {1}, DType::f64)));
  EXPECT_ERROR(ContractError, "dimensions [1], but got [2]", assert_tensor(ones({2})).is_close(ones({1})));
  EXPECT_ERROR(ContractError, "kind Int, but got Float", assert_tensor(AnyTensor(ones({1}))).equals(ints({1})));
}

TEST(Contracts, LargeViewsAreComparedInLogicalOrder) {
  const auto x = counting({301, 1, 173}).permute({1, 2, 0}).flip(2);
  const auto expected = x.clone();
  assert_tensor(x).equals(expected);
  expected(0, 3, 300) += 1;
  expected(0, 170, 11) += 2;
  EXPECT_ERROR(ContractError, "2 of 52073 elements differ; the worst, at [0, 170, 11]",
               assert_tensor(x).equals(expected));
}

TEST(Contracts, IsCloseAddsAnAbsoluteAndARelativeTolerance) {
  const auto check = assert_tensor(floats({103, 1}));
  check.is_close(floats({100, 0}), {.absolute = 1, .relative = 0.02});
  check.is_close(floats({1, 0}), {.absolute = 1, .relative = inf});
  EXPECT_ERROR(ContractError, "1 of 2 elements differ; the worst, at [1], is 1.0 instead of 0.0",
               check.is_close(floats({100, 0}), {.absolute = 0.5, .relative = 0.5}));
  EXPECT_ERROR(ValueError, "is_close: absolute -1", check.is_close(floats({103, 1}), {.absolute = -1}));
  EXPECT_ERROR(ValueError, "is_close", check.is_close(floats({103, 1}), {.relative = not_a_number}));
}

TEST(Contracts, IsCloseMatchesSpecialsOnlyWithThemselves) {
  const auto check = assert_tensor(floats({inf, not_a_number}));
  check.is_close(floats({inf, not_a_number}), {.equal_nan = true});
  EXPECT_ERROR(ContractError, "1 of 2", check.is_close(floats({inf, not_a_number})));
  EXPECT_ERROR(ContractError, "2 of 2", check.is_close(floats({-inf, 0}), {.absolute = inf, .equal_nan = true}));
  EXPECT_ERROR(ContractError, "1 of 1", assert_tensor(floats({1})).is_close(floats({inf})));
}

TEST(Contracts, QuantizedTensorsAreCheckedByValue) {
  const Tensor<1> x = arange(6.0);
  const Tensor<1> q = quantize(x, Scheme::int8_affine());
  assert_tensor(q).has_dtype(DType::qfloat).is_finite().equals(x).is_close(q);
  assert_tensor(x).equals(q);
  EXPECT_ERROR(ContractError, "6 of 6", assert_tensor(q).equals(x + 0.005));
}

TEST(Contracts, TrackedTensorsKeepTheirGraphAndGainNone) {
  const Tensor<1> w = ones({20'000}).require_grad().eval();
  const Tensor<1> y = (w * 2).eval();
  const Meter meter;
  const auto check = assert_tensor(y).is_finite().equals(y).is_close(w, {.absolute = 1});
  EXPECT_EQ(meter.live_bytes(), 0);
  expect_all(backward(sum(y))[w], 2);
}

TEST(Contracts, UnpacksShapeGivesTheKeysInOrder) {
  const auto check = assert_tensor(zeros({2, 2, 2, 20, 16, 3}));
  const std::string pattern = "b ... (h p) (w p) c";
  const Bindings bindings = {{"p", 4}, {"c", 3}};
  EXPECT_EQ(check.unpacks_shape({"b", "h", "w"}, pattern, {{"p", 4}, {"c", 3}}), unpacked(2, 5, 4));
  EXPECT_EQ(check.unpacks_shape({"w", "b"}, ShapePattern::parse(pattern), bindings), unpacked(4, 2));
  EXPECT_EQ(check.unpacks_shape({"p", "c", "p"}, pattern, bindings), unpacked(4, 3, 4));
  EXPECT_EQ(check.unpacks_shape(std::vector<std::string>{"h", "w"}, pattern, bindings),
            (std::vector<std::int64_t>{5, 4}));
  EXPECT_TRUE(check.unpacks_shape({}, pattern, bindings).empty());
}

TEST(Contracts, AnUnknownKeyIsAPatternErrorWhateverTheShape) {
  const auto check = assert_tensor(zeros({2}));
  EXPECT_ERROR(PatternError, R"(keys "b z", column 3: "z" is not a name in pattern "b c")",
               check.unpacks_shape({"b", "z"}, "b c", {{"z", 1}}));
  EXPECT_ERROR(PatternError, "\"_\" is not a name", check.unpacks_shape({"_"}, "_"));
  EXPECT_ERROR(PatternError, "column 1", check.has_pattern("(b"));
}

TEST(Contracts, TryUnpacksShapeReturnsTheSizesOrTheError) {
  const auto check = assert_tensor(zeros({8, 3}));
  const auto success = check.try_unpacks_shape({"c", "n"}, "(n p) c", {{"p", 2}});
  EXPECT_TRUE(success.has_value() && static_cast<bool>(success));
  EXPECT_EQ(*success, unpacked(3, 4));
  EXPECT_ERROR(ValueError, "no error", success.error());

  const auto mismatch = check.try_unpacks_shape(std::vector{"n"}, "n");
  EXPECT_FALSE(mismatch.has_value());
  EXPECT_NE(dynamic_cast<const ContractError*>(&mismatch.error()), nullptr);
  EXPECT_ERROR(ContractError, mismatch.error().what(), mismatch.value());

  const auto malformed = check.try_unpacks_shape({"n"}, "n (");
  EXPECT_FALSE(malformed.has_value());
  EXPECT_ERROR(PatternError, "column 3", *malformed);
  EXPECT_FALSE(check.try_unpacks_shape({"z"}, "n c").has_value());
}

TEST(Contracts, UnpackParsesAtCompileTime) {
  const Tensor<6> x = zeros({2, 2, 2, 20, 16, 3});
  static_assert(std::is_same_v<decltype(unpack<"c b", "b ... c">(x)), std::array<std::int64_t, 2>>);
  EXPECT_EQ((unpack<"b h w", "b ... (h p) (w p) c">(x, {{"p", 4}, {"c", 3}})), unpacked(2, 5, 4));
  EXPECT_EQ((unpack<"c b", "b ... c">(x.as<dynamic>())), unpacked(3, 2));
  EXPECT_EQ((unpack<"h", "(h p) p">(zeros<Int>({20, 4}))), unpacked(5));
  EXPECT_EQ((unpack<"", "">(scalar(1.0))), unpacked());
  EXPECT_ERROR(ContractError, "the rank is 6, not 2", unpack<"b", "b c">(AnyTensor(x)));
}

}  // namespace
}  // namespace kiln::test
