// The int8 schemes, and operations on quantized tensors.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

namespace kiln::test {
namespace {

constexpr Scheme affine = Scheme::int8_affine();
constexpr Scheme symmetric = Scheme::int8_symmetric();

float scale_of(const AnyTensor& q) { return quantization_of(q).scale.item<float>(); }
int zero_point_of(const AnyTensor& q) { return quantization_of(q).zero_point.item<int>(); }

void expect_follows_formulas(const Values& values, Scheme scheme) {
  const auto low = static_cast<float>(std::min(0.0, std::ranges::min(values)));
  const auto high = static_cast<float>(std::max(0.0, std::ranges::max(values)));
  const float scale = scheme == affine ? (high - low) / 255 : std::max(-low, high) / 127;
  const float zero = scheme == affine ? std::clamp(std::nearbyint(-128 - low / scale), -128.0F, 127.0F) : 0;
  const float least = scheme == affine ? -128 : -127;
  Values expected_codes;
  Values restored;
  for (const double value : values) {
    const float code = std::clamp(std::nearbyint(static_cast<float>(value) / scale) + zero, least, 127.0F);
    expected_codes.push_back(code);
    restored.push_back(scale * (code - zero));
  }
  on_every_target([&] {
    const auto q = quantize(floats(values), scheme);
    EXPECT_TRUE(quantization_of(q).scheme == scheme);
    expect_tensor(quantization_of(q).scale, {}, {scale});
    expect_tensor(quantization_of(q).zero_point, {}, {zero});
    expect_values(codes(q), expected_codes);
    expect_values(dequantize(q), restored);
  });
}

/// `found` holds ==, !=, >, >=, < and <= of `a` and `b`. A `b` of one value stands for a scalar.
void expect_comparisons(const std::vector<AnyTensor>& found, const Values& a, const Values& b,
                        Where where = Where::current()) {
  std::vector<Values> expected(6);
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double x = a[i];
    const double y = b[i % b.size()];
    auto next = expected.begin();
    for (const bool holds : {x == y, x != y, x > y, x >= y, x < y, x <= y}) next++->push_back(holds ? 1 : 0);
  }
  for (std::size_t i = 0; i < expected.size(); ++i) {
    expect_type(found[i], DType::boolean, {a.size()}, where);
    expect_values(found[i], expected[i], where);
  }
}

template <class B>
void expect_compares_as(const Tensor<dynamic>& a, const B& b, const Values& left, const Values& right) {
  expect_comparisons({equal(a, b), not_equal(a, b), greater(a, b), greater_equal(a, b), lower(a, b), lower_equal(a, b)},
                     left, right);
  expect_comparisons({a == b, a != b, a > b, a >= b, a < b, a <= b}, left, right);
  expect_comparisons({b == a, b != a, (b < a), b <= a, (b > a), b >= a}, left, right);
}

TEST(Quantization, BothSchemesFollowTheirFormulasInFloat32) {
  for (const Scheme scheme : {affine, symmetric}) {
    expect_follows_formulas(uniform(37, 1, -3, 11), scheme);
    expect_follows_formulas(uniform(deferred_length, 2, -900, -100), scheme);
    expect_follows_formulas(uniform(deferred_length, 3, 1e-3, 2e-3), scheme);
    expect_follows_formulas(uniform(lengths.back(), 4, -5, 2), scheme);
  }
}

TEST(Quantization, AQuantizedTensorIsAFloatTensorOfDtypeQfloat) {
  const Tensor<2> q = quantize(ones({40, 25}), affine);
  expect_type(q, DType::qfloat, {40, 25});
  expect_type(codes(q), DType::i8, {40, 25});
  expect_type(dequantize(q), DType::f32, {40, 25});
  expect_type(zeros_like(q), DType::f32, {40, 25});
  EXPECT_TRUE(q.byte_size() > 1000 && q.byte_size() <= 1016);
  EXPECT_ERROR(TypeError, "codes", codes(ones({2})));
  EXPECT_ERROR(TypeError, "quantization_of", quantization_of(ones({2})));
  EXPECT_ERROR(TypeError, "qfloat", ones({2}).to(DType::qfloat));
  EXPECT_ERROR(TypeError, "qfloat", zeros({2}, {.dtype = DType::qfloat}));
}

TEST(Quantization, ZeroToFiveComesBackExactly) {
  for (const std::int64_t n : {1, 1001, 22'001}) {
    const Values values = repeated(sequence(6), n);
    const auto q = quantize(floats(values), affine);
    EXPECT_EQ(scale_of(q), 0.019607844F);
    EXPECT_EQ(zero_point_of(q), -128);
    expect_values(codes(q), repeated({-128, -77, -26, 25, 76, 127}, n));
    on_every_target([&] {
      expect_values(q, values);
      expect_values(q.to(DType::f64), values);
      expect_values(equal(q, 2), repeated({0, 0, 1, 0, 0, 0}, n));
      expect_all(equal(q, 2.005), 0);
      expect_all(q - floats(values), 0);
    });
  }
}

TEST(Quantization, TheRangeIsWidenedToIncludeZero) {
  const auto q = quantize(floats({2, 4, 5.1}), affine);
  EXPECT_EQ(scale_of(q), 0.02F);
  expect_values(codes(q), {-28, 72, 127});
  EXPECT_EQ(zero_point_of(quantize(floats({-2, -4}), affine)), 127);
}

TEST(Quantization, HalvesRoundToEvenBeforeTheZeroPointIsAdded) {
  for (const std::int64_t n : {1, 1001}) {
    const auto x = floats(repeated({-2.5, -1.5, -0.5, 0.5, 1.5, 2.5}, n));
    expect_values(codes(quantize(x, symmetric, 1.0)), repeated({-2, -2, 0, 0, 2, 2}, n));
    expect_values(codes(quantize(x, affine, 1.0, 1)), repeated({-1, -1, 1, 1, 3, 3}, n));
  }
}

TEST(Quantization, GivenParametersClampToTheCodesOfTheScheme) {
  const auto x = floats({-3e38, -100, 1, 100, 3e38});
  expect_values(codes(quantize(x, symmetric, 0.5)), {-127, -127, 2, 127, 127});
  const auto q = quantize(x, affine, 0.5, 100);
  expect_values(codes(q), {-128, -100, 102, 127, 127});
  expect_values(q, {-114, -100, 1, 13.5, 13.5});
  expect_values(codes(quantize(floats({2}), quantization_of(q))), {104});
}

TEST(Quantization, BadParametersThrow) {
  const auto x = ones({2});
  for (const double scale : {0.0, -1.0, inf, not_a_number, 1e-60, 1e60}) {
    EXPECT_ERROR(ValueError, "scale", quantize(x, affine, scale));
  }
  EXPECT_ERROR(ValueError, "128", quantize(x, affine, 1.0, 128));
  EXPECT_ERROR(ValueError, "zero point", quantize(x, symmetric, 1.0, 1));
}

TEST(Quantization, ConstantAndZeroInputsComeBack) {
  for (const Scheme scheme : {affine, symmetric}) {
    for (const double value : {0.0, 6.0, -6.0}) {
      const auto q = quantize(full({3}, value), scheme);
      EXPECT_TRUE(std::isfinite(scale_of(q)) && scale_of(q) > 0);
      expect_all(q, value);
    }
    expect_type(quantize(zeros({0, 3}), scheme), DType::qfloat, {0, 3});
  }
}

TEST(Quantization, DenormalInputsGiveFiniteScalesAndValues) {
  constexpr double least = std::numeric_limits<float>::denorm_min();
  for (const Scheme scheme : {affine, symmetric}) {
    for (const Values& values : {Values{least, 0}, {-least, 3 * least}, {1e-39, -1e-40}}) {
      SCOPED_TRACE(testing::Message() << scheme << " of " << values[0] << " and " << values[1]);
      const auto q = quantize(floats(values), scheme);
      const double scale = scale_of(q);
      EXPECT_TRUE(std::isfinite(scale) && scale > 0);
      expect_all(abs(q.to(DType::f64) - to_tensor(values)) <= scale, 1);
    }
  }
}

TEST(Quantization, TheEndsOfFloat32DoNotComeBackAsInfinity) {
  constexpr double most = std::numeric_limits<float>::max();
  for (const Scheme scheme : {affine, symmetric}) {
    for (const Values& values : {Values{-most, most}, {most, 0}, {-most, 0}}) {
      // The code nearest to an end may lie beyond f32, so up to one step of the 127 on that side can be lost.
      expect_near(quantize(floats(values), scheme), values, 1.0 / 127);
    }
  }
}

TEST(Quantization, NanOrInfinityThrows) {
  for (const std::int64_t n : lengths) {
    for (const double bad : {not_a_number, inf, -inf}) {
      const auto x = counting({n});
      x(n - 2) = bad;
      EXPECT_ERROR(ValueError, "quantize", quantize(x, affine));
      EXPECT_ERROR(ValueError, "quantize", quantize(x, symmetric));
      EXPECT_ERROR(ValueError, "quantize", quantize(x, affine, 1.0));
    }
  }
}

TEST(Quantization, AnyFloatDtypeAndLayoutIsReadAsFloat32) {
  const auto expected = quantize(floats({0, 3, 1, 4, 2, 5}, {3, 2}), affine);
  for (const DType dtype : float_dtypes) {
    expect_identical(codes(quantize(counting({2, 3}, dtype).transpose(), affine)), codes(expected));
  }
  expect_identical(codes(quantize(expected, symmetric)), codes(quantize(dequantize(expected), symmetric)));
}

TEST(Quantization, ComparisonsWithATensorUseEachSidesOwnScale) {
  for (const std::int64_t n : {std::int64_t{61}, deferred_length}) {
    const auto a = quantize(floats(whole_numbers(n, 1, 0, 5)), affine);
    const auto plain = floats(whole_numbers(n, 2, -1, 6));
    const Values left = a.to_vector<double>();
    for (const auto& b : {quantize(plain, symmetric, 0.25), quantize(plain, affine), plain, a}) {
      expect_compares_as(a, b, left, b.to_vector<double>());
    }
  }
}

TEST(Quantization, ComparisonsWithAScalarDoNotQuantizeIt) {
  for (const std::int64_t n : {1, 401}) {
    const Values values = repeated(sequence(6), n);
    const auto q = quantize(floats(values), affine);
    for (const double number : {2.0, 2.005, 1.995, -40.0, 5.0, 1e6, not_a_number}) {
      expect_compares_as(q, number, values, {number});
    }
  }
}

TEST(Quantization, AMovedOperandComparesLikeANamedOne) {
  const Values left = repeated(sequence(6), 1001);
  const Values right = repeated({0, 2, 2, 2, 5, 5}, 1001);
  const auto a = [&] { return quantize(floats(left), affine); };
  const auto b = [&] { return quantize(floats(right), symmetric, 0.5); };
  expect_comparisons({a() == b(), a() != b(), a() > b(), a() >= b(), a() < b(), a() <= b()}, left, right);
  expect_comparisons({a() == 2, a() != 2, a() > 2, a() >= 2, a() < 2, a() <= 2}, left, {2});
}

TEST(Quantization, ViewsAndCopiesKeepTheCodes) {
  const auto q = quantize(floats(uniform(6000, 5), {60, 100}), affine);
  const auto views = [](const AnyTensor& x) {
    return std::vector{x.transpose(),     x.flip(1), x.slice(3), x.reshape({-1}),   x.transpose().reshape({-1}),
                       x.unfold(1, 3, 2), x.clone(), x.detach(), x.flip(0).clone(), x.expand({2, 60, 100})};
  };
  const auto of_quantized = views(q);
  const auto of_codes = views(codes(q));
  const auto of_values = views(dequantize(q));
  for (std::size_t i = 0; i < of_quantized.size(); ++i) {
    const auto view = of_quantized[i].as<dynamic>();
    ASSERT_EQ(view.dtype(), DType::qfloat) << "view " << i;
    expect_identical(codes(view), of_codes[i]);
    expect_identical(dequantize(view), of_values[i]);
  }
}

TEST(Quantization, OtherOperationsReturnPlainFloats) {
  const auto results = [](const Tensor<dynamic>& x) {
    const auto rows = ints({2, 0});
    return std::vector<AnyTensor>{x + x,
                                  x * 0.1,
                                  -x,
                                  exp(x),
                                  relu(x),
                                  sum(x, 0),
                                  max(x, 1),
                                  mean(x),
                                  argmax(x, 0),
                                  softmax(x, 1),
                                  matmul(x, x),
                                  linear(x.flip(1), x),  // Plain `linear(x, x)` sums the codes, which is more exact.
                                  take(x, 0, rows),
                                  gather(x, 1, rows.unsqueeze(0)),
                                  where(x > 0, x, 1),
                                  x.to<Int>(),
                                  x.to(DType::f16),
                                  x + x.to(DType::bf16)};
  };
  // A GPU sums a quantized product of up to 8 vectors in another order than a plain one.
  for (const std::int64_t n : {on_cpu() ? 5 : 9, 67}) {
    const auto q = quantize(floats(uniform(n * n, 6, -3, 4), {n, n}), affine);
    const auto found = results(q);
    const auto expected = results(dequantize(q).eval());
    for (std::size_t i = 0; i < found.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "result " << i << " at size " << n);
      expect_identical(found[i], expected[i]);
    }
  }
}

TEST(Quantization, AQuantizedTensorCannotBeWritten) {
  const auto q = quantize(counting({6}), affine);
  EXPECT_ERROR(TypeError, "quantized", q(0) = 1);
  EXPECT_ERROR(TypeError, "quantized", q.fill(1));
  EXPECT_ERROR(TypeError, "quantized", q.flip(0).assign(ones({6})));
  EXPECT_ERROR(TypeError, "quantized", q += 1);
  EXPECT_ERROR(TypeError, "", q.buffer<std::int8_t>());
  codes(q).fill(0);
  quantization_of(q).scale.fill(1);
  expect_values(q, sequence(6));
}

}  // namespace
}  // namespace kiln::test
