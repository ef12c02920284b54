// Each scheme's codes and parameters, calibration, and fake quantization.
#include "support/schemes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

/// Rows of very different sizes, of which some do not reach zero.
Tensor<dynamic> uneven_rows(const Shape& shape, std::uint64_t seed) {
  Values values = uniform(element_count(shape), seed);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto row = static_cast<std::int64_t>(i) / shape.back();
    values[i] = (values[i] + static_cast<double>(row % 3 - 1) * 1.5) * std::pow(4.0, row % 5 - 3);
  }
  return floats(values, shape);
}

void expect_follows_model(const Tensor<dynamic>& x, const Scheme& scheme, const Shape& groups,
                          const std::function<std::size_t(std::size_t)>& group_of) {
  SCOPED_TRACE(testing::Message() << scheme << " of " << x.shape());
  const bool is_affine = to_string(scheme).find("affine") != std::string::npos;
  const float top = to_string(scheme).starts_with("int8") ? 127 : 7;
  const float bottom = is_affine ? -top - 1 : -top;
  const std::vector<float> values = x.to_vector<float>();
  std::vector<float> low(static_cast<std::size_t>(element_count(groups)));
  std::vector<float> high = low;
  for (std::size_t i = 0; i < values.size(); ++i) {
    low[group_of(i)] = std::min(low[group_of(i)], values[i]);
    high[group_of(i)] = std::max(high[group_of(i)], values[i]);
  }
  Values scales(low.size());
  Values zeros(low.size());
  for (std::size_t g = 0; g < low.size(); ++g) {
    const float scale = is_affine ? (high[g] - low[g]) / (top - bottom) : std::max(high[g], -low[g]) / top;
    scales[g] = scale;
    zeros[g] = is_affine ? std::clamp(std::nearbyint(bottom - low[g] / scale), bottom, top) : 0;
  }
  Values expected_codes(values.size());
  Values restored(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto scale = static_cast<float>(scales[group_of(i)]);
    const auto zero = static_cast<float>(zeros[group_of(i)]);
    const float code = std::clamp(std::nearbyint(values[i] / scale) + zero, bottom, top);
    expected_codes[i] = code;
    restored[i] = scale * (code - zero);
  }
  on_every_target([&] {
    const auto q = quantize(x, scheme);
    for (const Quantization& found : {quantization_of(q), calibrate(x, scheme)}) {
      EXPECT_EQ(found.scheme, scheme);
      expect_tensor(found.scale, groups, scales);
      expect_tensor(found.zero_point, groups, zeros);
      expect_tensor(codes(quantize(x, found)), x.shape(), expected_codes);
    }
    expect_tensor(codes(q), x.shape(), expected_codes);
    expect_tensor(dequantize(q), x.shape(), restored);
  });
}

TEST(Schemes, EachGroupFollowsTheFormulasOnItsOwn) {
  // An odd count leaves half of the last byte of 4-bit codes empty, and puts every other row in the middle of a byte.
  for (const std::size_t n : {3U, 25U}) {
    const auto size = static_cast<std::int64_t>(n);
    const auto x = uneven_rows({3, size, 63}, n);
    for (const Scheme& scheme : integer_schemes) {
      expect_follows_model(x, scheme, {}, [](std::size_t) { return 0U; });
      expect_follows_model(x, scheme.per_channel(0), {3}, [&](std::size_t i) { return i / 63 / n; });
      expect_follows_model(x, scheme.per_channel(-2), {size}, [&](std::size_t i) { return i / 63 % n; });
      expect_follows_model(x, scheme.per_channel(2), {63}, [](std::size_t i) { return i % 63; });
      expect_follows_model(x, scheme.per_block(21), {3, size, 3}, [](std::size_t i) { return i / 21; });
      expect_follows_model(x, scheme.per_block(1), x.shape(), [](std::size_t i) { return i; });
    }
  }
}

TEST(Schemes, ValuesAreMadeOfCodesScalesAndOffsets) {
  const auto x = uneven_rows({5, 512}, 1);
  for (const Scheme& scheme : gguf_schemes) {
    SCOPED_TRACE(scheme);
    const auto q = quantize(x, scheme);
    const auto [found, scale, zero_point] = quantization_of(q);
    EXPECT_EQ(found, scheme);
    expect_type(scale, DType::f32, {5, scheme == Scheme::q6_k() ? 32 : 16});
    expect_all(zero_point, 0);
    expect_identical(calibrate(x, scheme).scale, scale);
    const auto by_span = [&](const auto& tensor) { return tensor.reshape({scale.size(), -1}); };
    on_every_target(
        [&] { expect_all(by_span(codes(q)).to<Float>() * by_span(scale) + by_span(offsets_of(q)) == by_span(q), 1); });
    // The blocks of 32 may clip by a step, as their reference does. encoders_test.cpp checks the others.
    if (scheme.block_size() == 32) expect_all(abs(by_span(q - x)) <= abs(by_span(scale)) * 1.01, 1);
  }
  expect_tensor(offsets_of(quantize(x, Scheme::int4_affine().per_channel(0))), {5}, Values(5));
}

TEST(Schemes, TheBlocksOf256UseNearlyAllTheirLevels) {
  const auto x = floats(uniform(4096, 2), {16, 256});
  for (const auto& [scheme, levels] : {std::pair(Scheme::q4_k(), 15), {Scheme::q5_k(), 31}, {Scheme::q6_k(), 63}}) {
    // Even steps over [-1, 1] leave this much of a uniform distribution.
    EXPECT_LT((norm(quantize(x, scheme) - x) / norm(x)).item<double>(), 1.0 / levels) << scheme;
    for (const double value : {0.0, 3.0, -3.0, 1e-4}) {
      expect_all(abs(quantize(full({256}, value), scheme) - value) <= std::abs(value) / levels, 1);
    }
  }
}

TEST(Schemes, CodesDependOnNeitherLayoutNorDtypeNorThreads) {
  const auto x = uneven_rows({130, 256}, 3).to(DType::bf16);
  const auto by_columns = x.transpose().clone().transpose();
  for (const Scheme& scheme : assorted_schemes()) {
    SCOPED_TRACE(scheme);
    const auto expected = [&] {
      const ThreadCount one(1);
      return dequantize(quantize(x.to(DType::f32).eval(), scheme)).eval();
    }();
    const ThreadCount three(3);
    for (const auto& same : {x, by_columns, by_columns.to(DType::f64), x.to(DType::f32).require_grad()}) {
      expect_identical(dequantize(quantize(same, scheme)), expected);
    }
    expect_identical(codes(quantize(quantize(x, scheme), Scheme::q8_0())), codes(quantize(expected, Scheme::q8_0())));
  }
}

TEST(Schemes, ATensorOfManyPiecesIsQuantizedLikeItsRows) {
  const auto rows = uneven_rows({3, 512}, 4);
  const auto q = quantize(rows.expand({700, 3, 512}), Scheme::q4_0());
  expect_all(q == quantize(rows, Scheme::q4_0()), 1);
}

TEST(Schemes, SizesAreThoseOfPackedCodesAndTheirParameters) {
  const auto x = ones({3, 256});
  EXPECT_EQ(quantize(x, Scheme::int8_symmetric()).byte_size(), 768 + 4);
  EXPECT_EQ(quantize(x, Scheme::int8_affine().per_channel(0)).byte_size(), 768 + 3 * 5);
  EXPECT_EQ(quantize(ones({7}), Scheme::int4_affine()).byte_size(), 4 + 5);
  EXPECT_EQ(quantize(x, Scheme::q6_k()).byte_size(), 3 * 210);
  const Meter meter;
  const auto q = quantize(x, Scheme::int4_symmetric().per_block(32));
  EXPECT_EQ(q.byte_size(), 384 + 24 * 4);
  EXPECT_EQ(meter.live_bytes(), q.byte_size());
  EXPECT_EQ(q.transpose().byte_size(), q.byte_size());
  EXPECT_EQ(q.slice(1).byte_size(), q.byte_size() / 3);
}

TEST(Schemes, EmptyTensorsScalarsAndTheHighestRankWork) {
  for (const Scheme& scheme : assorted_schemes()) {
    for (const Shape& shape : {Shape{0, 256}, {3, 0}, {2, 1, 1, 1, 1, 1, 2, 256}}) {
      SCOPED_TRACE(testing::Message() << scheme << " of " << shape);
      const auto q = quantize(ones(shape), scheme).clone();
      expect_type(q, DType::qfloat, shape);
      expect_near(q, Values(static_cast<std::size_t>(q.size()), 1), 0.01);
      expect_type(codes(q), DType::i8, shape);
      EXPECT_EQ(quantization_of(q).scheme, scheme);
      EXPECT_EQ(quantization_of(q).scale.shape(), offsets_of(q).shape());
    }
  }
  expect_tensor(quantize(scalar(-7.0), Scheme::int4_symmetric()), {}, {-7});
}

TEST(Schemes, WhatASchemeCannotHoldThrows) {
  const auto x = ones({2, 48});
  EXPECT_ERROR(ShapeError, "[2, 48] as q8_0: the last axis must be a multiple of 32", quantize(x, Scheme::q8_0()));
  EXPECT_ERROR(ShapeError, "multiple of 256", fake_quantize(x, Scheme::q4_k()));
  EXPECT_ERROR(ShapeError, "multiple of 5", calibrate(x, Scheme::int4_affine().per_block(5)));
  EXPECT_ERROR(ShapeError, "multiple of 1", quantize(scalar(1.0), Scheme::int4_affine().per_block(1)));
  EXPECT_ERROR(IndexError, "quantize", quantize(x, Scheme::int8_affine().per_channel(-3)));
  EXPECT_ERROR(ValueError, "positive", Scheme::int8_affine().per_block(0));
  EXPECT_ERROR(ValueError, "blocks of its own", Scheme::q8_0().per_channel(0));
  for (const Scheme& scheme : assorted_schemes()) {
    const auto y = ones({2, 256});
    for (const double bad : {inf, -inf, not_a_number}) {
      y(1, 200) = bad;
      EXPECT_ERROR(ValueError, std::isnan(bad) ? "NaN" : "infinity", quantize(y, scheme));
    }
  }
  for (const Scheme& scheme : gguf_schemes) {
    for (const double large : {1e9, -3e38, 3e38}) {
      EXPECT_ERROR(ValueError, "too large for the f16 scales", quantize(full({256}, large), scheme));
    }
  }
}

TEST(Schemes, ParseReversesToString) {
  for (const Scheme& scheme : assorted_schemes()) EXPECT_EQ(Scheme::parse(to_string(scheme)), scheme);
  EXPECT_EQ(Scheme::parse("int4_affine.per_channel(-2)"), Scheme::int4_affine().per_channel(-2));
  for (const char* text : {"", "q8", "q8_0.per_block(32)", "int8_affine.per_block(0)", "int8_affine.per_block(",
                           "int8_affine.per_block(32) ", "int8_affine.per_channel(99999999999999999999)"}) {
    EXPECT_ERROR(ValueError, "is none of int8_affine", Scheme::parse(text));
  }
}

TEST(Calibration, GivenParametersServeEachGroupOrAll) {
  const auto x = floats({1, 2, 30, -4, 5, -60}, {2, 3});
  const Scheme scheme = Scheme::int4_affine().per_channel(0);
  const auto scale = floats({1, 2});
  const auto q = quantize(x, {scheme, scale, ints({0, -3})});
  scale.fill(5);
  expect_values(q, {1, 2, 7, -4, 4, -10});
  expect_tensor(quantization_of(quantize(x, scheme, 0.5, 1)).zero_point, {2}, {1, 1});
  EXPECT_ERROR(ShapeError, "the scale is [3]", quantize(x, {scheme, floats({1, 1, 1}), ints({0})}));
  EXPECT_ERROR(ValueError, "the scale is -2", quantize(x, {scheme, floats({1, -2}), ints({0})}));
  EXPECT_ERROR(ValueError, "the zero point is 8", quantize(x, {scheme, scale, ints({0, 8})}));
  EXPECT_ERROR(ValueError, "its own rule", quantize(ones({32}), Scheme::q8_0(), 1.0));
}

TEST(Calibration, APercentileIgnoresOutliers) {
  Values row = sequence(101, -30);
  row.front() = -1e4;
  row.back() = 1e5;
  const auto x = stack({floats(row), floats(row) * 2}, 1);
  // The magnitudes end in 68, 69, 1e4 and 1e5. The values start with -1e4, -29 and -28.
  const Quantization even = calibrate(x, Scheme::int8_symmetric().per_channel(1), {.percentile = 97.5});
  expect_values(even.scale, {68.5F / 127, 137.0F / 127});
  const auto q = quantize(x.transpose(), Scheme::int4_affine().per_block(101), {.percentile = 98});
  expect_tensor(quantization_of(q).scale, {2, 1}, {96.0F / 15, 192.0F / 15});
  expect_values(quantization_of(q).zero_point, {-4, -4});
  expect_values(codes(q).slice(0).slice(Range{0, 101, 100}), {-8, 7});

  const auto sparse = zeros({1000});
  sparse(7) = 0.25;
  expect_values(quantize(sparse, Scheme::int4_symmetric(), {.percentile = 99}).slice(7), {0.25});
  for (const double bad : {0.999, 50.0, 100.5, not_a_number}) {
    EXPECT_ERROR(ValueError, "percentile", quantize(x, Scheme::int8_affine(), {.percentile = bad}));
  }
  EXPECT_ERROR(ValueError, "no percentile", quantize(ones({32}), Scheme::q4_0(), {.percentile = 99}));
}

TEST(FakeQuantize, GivesTheQuantizedValuesAndPassesTheGradientThrough) {
  const auto x = uneven_rows({3, 256}, 5).require_grad();
  const auto weights = floats(uniform(768, 6), {3, 256});
  for (const Scheme& scheme : assorted_schemes()) {
    const auto y = fake_quantize(x, scheme);
    expect_identical(y, dequantize(quantize(x, scheme)));
    expect_identical(backward(sum(y * weights))[x], weights);
  }
  expect_type(fake_quantize(x.to(DType::bf16), Scheme::q8_0()), DType::bf16, {3, 256});
}

TEST(FakeQuantize, StopsTheGradientOfWhatIsClamped) {
  const auto x = floats({-9, -4.75, -4.7, 0, 3.2, 3.25, 9, 1}).require_grad();
  const auto y = fake_quantize(x, Scheme::int4_affine().per_block(4), 0.5, 1);
  expect_values(y, {-4.5, -4.5, -4.5, 0, 3, 3, 3, 1});
  expect_values(backward(sum(y))[x], {0, 0, 1, 1, 1, 1, 0, 1});
  const auto clipped = fake_quantize(x, Scheme::int8_symmetric(), {.percentile = 75});
  expect_values(backward(sum(clipped))[x], {0, 1, 1, 1, 1, 1, 0, 1});
  EXPECT_ERROR(GradientError, "scale is tracked",
               fake_quantize(x, {Scheme::int8_affine(), floats({1}).require_grad(), ints({0})}));
}

}  // namespace
}  // namespace kiln::test
