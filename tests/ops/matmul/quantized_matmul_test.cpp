// Products with a quantized or 16-bit operand.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <iterator>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/random_blocks.h"

namespace kiln::test {
namespace {

/// One for each kind of kernel and each way of unpacking.
std::vector<Scheme> product_schemes() {
  return {Scheme::q8_0(),
          Scheme::q4_0(),
          Scheme::q4_1(),
          Scheme::q5_0(),
          Scheme::q5_1(),
          Scheme::q4_k(),
          Scheme::q5_k(),
          Scheme::q6_k(),
          Scheme::int8_affine(),
          Scheme::int8_symmetric().per_channel(0),
          Scheme::int8_affine().per_block(16),
          Scheme::int8_symmetric().per_block(64),
          Scheme::int4_affine().per_channel(0),
          Scheme::int4_affine().per_block(32),
          Scheme::int4_symmetric().per_block(48)};
}

Tensor<2> random_matrix(std::int64_t rows, std::int64_t columns, unsigned seed, double low = -1, double high = 1.5) {
  return floats(uniform(rows * columns, seed, low, high), {rows, columns}).as<2>();
}

/// The least and the largest magnitude of a group that are rounded, by the documented rule.
std::pair<float, float> rounded_range(std::span<const float> group) {
  std::vector<float> sizes;
  for (const float value : group) {
    if (value != 0 && std::abs(value) <= 0x1p90F) sizes.push_back(std::abs(value));
  }
  std::ranges::sort(sizes, std::greater());
  for (std::span rest = sizes; !rest.empty() && rest[0] >= 0x1p-90F;) {
    const float largest = rest[0];
    if (rest[rest.size() / 2] > largest * 0.2F && rest[rest.size() * 3 / 4] > largest / 64) {
      for (const auto& [bottom, top] : {std::pair(0.2F, 0.4F), {1.0F / 64, 0.125F}}) {
        const float least = *std::ranges::upper_bound(rest.rbegin(), rest.rend(), largest * bottom);
        if (least > largest * top) return {least, largest};
      }
      return {rest.back(), largest};
    }
    rest = rest.subspan(static_cast<std::size_t>(std::ranges::count(rest, largest)));
  }
  return {0, 0};
}

/// What the documentation says that the integer kernels make of `x`. A GPU has none.
Tensor<2> as_rounded(const Tensor<2>& x) {
  if (!on_cpu()) return x;
  std::vector<float> values = x.to_vector<float>();
  for (std::int64_t row = 0; row < x.dim(0); ++row) {
    for (std::int64_t first = 0; first < x.dim(1); first += 32) {
      const std::span group(values.data() + row * x.dim(1) + first,
                            static_cast<std::size_t>(std::min<std::int64_t>(32, x.dim(1) - first)));
      const auto [least, largest] = rounded_range(group);
      const float step = largest / 127;
      for (float& value : group) {
        if (value != 0 && std::abs(value) >= least && std::abs(value) <= largest)
          value = std::nearbyint(value / step) * step;
      }
    }
  }
  return floats(Values(values.begin(), values.end()), {x.dim(0), x.dim(1)}).as<2>();
}

/// The tolerance is for a few roundings of f32. One code that is off by one would be about a hundred times as much.
void expect_linear(const Tensor<2>& found, const Tensor<2>& x, const Tensor<2>& weight, double tolerance = 5e-7,
                   Where where = Where::current()) {
  const Tensor<2> left = x.to(DType::f64);
  const Tensor<2> right = weight.to(DType::f64);
  expect_type(found, DType::f32, {x.dim(0), weight.dim(0)}, where);
  EXPECT_TRUE(found.is_contiguous());
  expect_all(abs(found - linear(left, right)) <= tolerance * linear(abs(left), abs(right)), 1, where);
}

/// The tolerance where the terms have one sign, as those of random blocks may. The total is then as large as the sum of
/// their magnitudes. It is rounded at most twice for a span and once for an outlier, and those errors walk at random.
double tolerance_without_cancelling(std::int64_t depth) { return std::sqrt(static_cast<double>(depth)) * 0x1p-24; }

/// Calls `check` with `linear(x, weight)` from every kernel: those of each target for many rows, and for one.
void with_every_kernel(const Tensor<2>& x, const Tensor<2>& weight,
                       const std::function<void(const Tensor<2>&)>& check) {
  on_every_target([&] {
    check(linear(x, weight).eval());
    std::vector<Tensor<2>> parts;
    for (const Tensor<2>& few : split(x, 1)) parts.push_back(linear(few, weight).eval());
    check(cat(parts, 0));
  });
}

/// Nearly normal, with a deviation of 1.
Tensor<2> bell_matrix(std::int64_t rows, std::int64_t columns, unsigned seed) {
  return sum(random_matrix(rows * columns, 6, seed, -1, 1), 1).reshape({rows, columns}) * std::sqrt(0.5);
}

/// `linear` of the magnitudes, in f64.
Tensor<2> sum_of_magnitudes(const Tensor<2>& x, const Tensor<2>& weight) {
  return linear(abs(x.to(DType::f64)), abs(weight.to(DType::f64)));
}

TEST(QuantizedProducts, EverySchemeMultipliesTheRoundedActivationsExactly) {
  for (const Scheme scheme : product_schemes()) {
    const std::int64_t block = scheme.block_size().value_or(1);
    for (const std::int64_t least_depth : {33, 162, 700}) {
      const std::int64_t depth = (least_depth + block - 1) / block * block;
      SCOPED_TRACE(testing::Message() << scheme << " at depth " << depth);
      const Tensor<2> weight = quantize(random_matrix(37, depth, 1) * random_matrix(37, 1, 2), scheme);
      for (const std::int64_t rows : {1, 2, 7}) {
        const Tensor<2> x = random_matrix(rows, depth, 3) * exp(random_matrix(1, depth, 4, -3, 3));
        const Tensor<2> rounded = as_rounded(x).eval();
        on_every_target([&] { expect_linear(linear(x, weight), rounded, weight); });
      }
    }
  }
}

TEST(QuantizedProducts, TheLargestCodesDoNotSaturate) {
  for (const Scheme scheme : product_schemes()) {
    SCOPED_TRACE(testing::Message() << scheme);
    const Tensor<2> signs = Tensor<2>{{1}, {-1}, {1}, {-1}};
    const Tensor<2> nearly_ones = where(arange(768) % 16 == 0, -1, ones({1, 768}));
    const Tensor<2> weight = quantize(cat({signs * nearly_ones, signs * ones({1, 768})}, 0), scheme);
    // These are rounded to codes of 127 and 120.
    const Tensor<2> x = cat({signs * ones({1, 768}), signs * where(nearly_ones < 0, 127, nearly_ones * 120)}, 0);
    // All 48 spans are alike, so their roundings add up rather than cancel.
    constexpr double tolerance = 48 * 0x1p-24;
    on_every_target([&] {
      expect_linear(linear(x, weight), x, weight, tolerance);
      for (int row = 0; row < 8; ++row)
        expect_linear(linear(x.narrow(0, row, 1), weight), x.narrow(0, row, 1), weight, tolerance);
    });
  }
}

/// The sums of the products of the codes less their zero points, rounded to f32, times the products of the scales.
Tensor<2> exact_int8_product(const Tensor<2>& x, const Tensor<2>& weight) {
  const Quantization left = quantization_of(x);
  const Quantization right = quantization_of(weight);
  const auto sums = matmul(codes(x).to(DType::i64) - left.zero_point.reshape({1, 1}),
                           (codes(weight).to(DType::i64) - right.zero_point.reshape({-1, 1})).transpose());
  return (sums.to<Float>(DType::f32) * (left.scale.reshape({1, 1}) * right.scale.reshape({1, -1}))).eval();
}

TEST(QuantizedProducts, TwoInt8OperandsGiveExactSums) {
  for (const Scheme scheme : {Scheme::int8_affine(), Scheme::int8_affine().per_channel(0), Scheme::int8_symmetric()}) {
    for (const auto [rows, depth, columns] :
         {std::array{1, 32, 1}, {2, 33, 70}, {9, 147, 64}, {53, 62, 131}, {100, 1003, 17}, {70, 45, 3}}) {
      SCOPED_TRACE(testing::Message() << scheme << ' ' << rows << 'x' << depth << 'x' << columns);
      const Tensor<2> x = quantize(random_matrix(rows, depth, 1, -1, 3), Scheme::int8_affine());
      const Tensor<2> weight = quantize(random_matrix(columns, depth, 2, -2, 1) * random_matrix(columns, 1, 3), scheme);
      const Tensor<2> expected = exact_int8_product(x, weight);
      on_every_target([&] { EXPECT_TRUE(all(linear(x, weight) == expected)); });
    }
  }
}

TEST(QuantizedProducts, TwoInt8OperandsMayBeViewsAndHaveTheLargestCodes) {
  const Tensor<2> signs = {{1}, {-1}, {1}};
  const Tensor<2> extremes = 1000 * signs * ones({1, 32768});
  const Tensor<2> x = quantize(random_matrix(9, 90, 1), Scheme::int8_affine()).narrow(1, 3, 70).flip(0);
  const Tensor<2> weight = quantize(random_matrix(40, 75, 2), Scheme::int8_affine().per_channel(0));
  const Tensor<2> part = weight.narrow(0, 5, 33).narrow(1, 1, 70).flip(0);
  on_every_target([&] {
    EXPECT_TRUE(all(linear(x, part) == exact_int8_product(x, part)));
    for (const int zero_point : {-128, 127}) {
      const Tensor<2> q = quantize(extremes, Scheme::int8_affine(), 1, zero_point);
      EXPECT_TRUE(all(linear(q, q) == exact_int8_product(q, q)));
    }
  });
}

TEST(QuantizedProducts, EveryGgufTypeMultipliesTheRoundedActivationsExactly) {
  for (const Scheme scheme : every_gguf_scheme()) {
    const std::int64_t block = *scheme.block_size();
    // The first depth ends within a step of the small blocks, and the second has its unpacked columns padded.
    for (const std::int64_t depth : {(600 + block - 1) / block * block, std::int64_t{1024}}) {
      SCOPED_TRACE(testing::Message() << scheme << " at depth " << depth);
      const Tensor<2> weight = random_blocks(scheme, 19, depth, 1);
      const Tensor<2> x = (random_matrix(5, depth, 2) * exp(random_matrix(5, depth, 3, -2, 2))).eval();
      const Tensor<2> rounded = as_rounded(x).eval();
      const double tolerance = tolerance_without_cancelling(depth);
      with_every_kernel(x, weight, [&](const Tensor<2>& y) { expect_linear(y, rounded, weight, tolerance); });
    }
  }
}

/// Redraws one byte after another of a block with ordinary scales, and keeps each change that moves its levels in the
/// direction of `sign`.
std::vector<std::uint8_t> extreme_block(const Scheme& scheme, int sign) {
  const detail::SchemeFormat& format = detail::SchemeFormat::of(scheme);
  auto block =
      detail::parts_of(random_blocks(scheme, 1, format.block_values, 1)).value().packed.to_vector<std::uint8_t>();
  const auto height = [&] {
    std::array<std::uint8_t, 256> levels = {};
    format.read_levels(block.data(), levels.data());
    return sign * std::accumulate(levels.begin(), levels.end(), 0);
  };
  int best = height();
  for (std::uint8_t& byte : block) {
    for (int value = 0; value < 256; value += 17) {
      const std::uint8_t before = std::exchange(byte, static_cast<std::uint8_t>(value));
      const int found = height();
      if (found > best && has_ordinary_scales(format, block.data())) {
        best = found;
      } else {
        byte = before;
      }
    }
  }
  return block;
}

TEST(QuantizedProducts, TheLargestCodesOfEveryGgufTypeDoNotSaturate) {
  for (const Scheme scheme : every_gguf_scheme()) {
    SCOPED_TRACE(scheme);
    std::vector<std::uint8_t> bytes = extreme_block(scheme, 1);
    std::ranges::copy(extreme_block(scheme, -1), std::back_inserter(bytes));
    const Tensor<2> weight = matrix_of_blocks(scheme, bytes, 2, *scheme.block_size());
    const Tensor<2> x = (Tensor<2>{{1}, {-1}, {1}, {-1}} * ones({1, weight.dim(1)})).eval();
    // Up to 16 spans are nearly alike, so their roundings may add up.
    with_every_kernel(x, weight, [&](const Tensor<2>& y) { expect_linear(y, x, weight, 16 * 0x1p-24); });
  }
}

TEST(QuantizedProducts, AnOutlierMeetsItsExactWeightInEveryGgufType) {
  // Each row has one value, which is too large to be rounded.
  const Tensor<2> x =
      ((arange(256).unsqueeze(1) * 37 % 256 == arange(256)).to<Float>() * 0x1p100).narrow(0, 0, 70).eval();
  for (const Scheme scheme : every_gguf_scheme()) {
    SCOPED_TRACE(scheme);
    const Tensor<2> weight = random_blocks(scheme, 3, 256, 1);
    const Tensor<2> exact = linear(x, dequantize(weight)).eval();
    with_every_kernel(x, weight, [&](const Tensor<2>& y) { expect_all(y == exact, 1); });
  }
}

TEST(QuantizedProducts, TinyScalesOfMxfp4DoNotUnderflow) {
  // Every weight is 12 * 2^-120. That scale times the one of the activations would have only a few bits.
  std::vector<std::uint8_t> bytes(17, 0x77);
  bytes[0] = 8;
  const Tensor<2> weight = matrix_of_blocks(Scheme::mxfp4(), bytes, 1, 32);
  const Tensor<2> x = full({4, 32}, 0x1p-14);
  with_every_kernel(x, weight, [&](const Tensor<2>& y) { expect_linear(y, x, weight); });
}

TEST(QuantizedProducts, ViewsOfEitherOperand) {
  const Tensor<2> x = (random_matrix(5, 768, 1) * exp(random_matrix(5, 768, 3))).eval();
  const Tensor<2> rounded = as_rounded(x);
  for (const Scheme scheme : product_schemes()) {
    SCOPED_TRACE(testing::Message() << scheme);
    const Tensor<2> whole = quantize(random_matrix(21, 1536, 2), scheme);
    for (const Tensor<2>& weight :
         {whole.narrow(1, 768, 768), whole.narrow(1, 0, 768).flip(0), whole.reshape({42, 768}).narrow(0, 3, 1),
          whole.reshape({42, 768}), whole.narrow(0, 2, 1).narrow(1, 0, 768).expand({9, 768})}) {
      expect_linear(linear(x, weight), rounded, weight);
      expect_linear(linear(x.transpose().contiguous().transpose().flip(0), weight), rounded.flip(0), weight);
      expect_linear(matmul(weight, x.transpose()), weight, rounded);
      expect_linear(matmul(weight, x.slice(1)).unsqueeze(0), rounded.narrow(0, 1, 1), weight);
    }
  }
}

TEST(QuantizedProducts, WeightsWhoseScalesDoNotSuitTheKernelsAreWidened) {
  const Tensor<2> x = random_matrix(9, 64, 1);
  const Tensor<2> plain = random_matrix(64, 128, 2);
  const Tensor<2> blocks = quantize(plain, Scheme::q4_0());
  for (const Tensor<2>& weight : {blocks.transpose(), blocks.narrow(1, 5, 64), blocks.narrow(1, 0, 64).flip(1),
                                  quantize(plain, Scheme::int8_affine().per_channel(1)).transpose(),
                                  quantize(plain.transpose(), Scheme::int8_affine().per_channel(1)),
                                  quantize(plain.transpose(), Scheme::int4_affine().per_block(8))}) {
    expect_linear(linear(x, weight), x, weight);
  }
}

TEST(QuantizedProducts, FloatActivationsTurnsRoundingOffForTheCallsInItsScope) {
  const Tensor<2> x = random_matrix(70, 256, 1);
  const Tensor<2> weight = quantize(random_matrix(50, 256, 2), Scheme::q8_0());
  const Tensor<2> before = linear(x, weight);
  Tensor<2> within;
  {
    const FloatActivations exact;
    {
      const FloatActivations nested;
    }
    within = linear(x, weight);
    expect_linear(before, as_rounded(x), weight);
  }
  expect_linear(within, x, weight);
  expect_identical(linear(x, weight), before);
}

TEST(QuantizedProducts, ThreadsAndEpiloguesChangeNoBit) {
  const Tensor<1> bias = random_matrix(1, 2101, 1).slice(0);
  for (const Scheme scheme : {Scheme::q8_0(), Scheme::q4_k()}) {
    const Tensor<2> weight = quantize(random_matrix(2101, 256, 2), scheme);
    for (const std::int64_t rows : {1, 2, 270}) {
      const Tensor<2> x = (random_matrix(rows, 256, 3) * exp(random_matrix(rows, 256, 4))).eval();
      const ThreadCount one(1);
      const Tensor<2> product = linear(x, weight).eval();
      expect_linear(product, as_rounded(x), weight);
      const ThreadCount three(3);
      const Meter meter;
      const Tensor<2> fused = relu(linear(x, weight, bias)).eval();
      // A small result does not keep a large weight waiting.
      EXPECT_EQ(meter.kernels(), rows > 2 ? 1 : 2);
      expect_identical(fused, relu(product + bias));
    }
  }
}

TEST(QuantizedProducts, ZeroWeightsGiveZero) {
  const Tensor<2> plain = random_matrix(4, 96, 1) * Tensor<2>{{0}, {1e-3}, {0}, {1}};
  const Tensor<2> x = exp(random_matrix(8, 96, 2, 0, 6));
  for (const Scheme scheme : {Scheme::int8_symmetric().per_channel(0), Scheme::int4_affine().per_channel(0)}) {
    with_every_kernel(x, quantize(plain, scheme),
                      [](const Tensor<2>& y) { expect_all(y.slice(Range{}, Range{0, 4, 2}), 0); });
  }
}

TEST(QuantizedProducts, AnOutlierDoesNotSwallowItsNeighbours) {
  const Tensor<2> x = ones({1, 32});
  const Tensor<2> plain = ones({1, 32});
  x(0, 0) = 300;
  plain(0, 0) = 0;
  const Tensor<2> weight = quantize(plain, Scheme::q8_0());
  // The scale of the weights is an f16.
  expect_near(linear(x, weight), {31}, 0x1p-11);
  expect_near(matmul(weight, x.transpose()), {31}, 0x1p-11);
  x(0, 1) = inf;
  expect_values(linear(x, weight), {inf});
}

TEST(QuantizedProducts, AMajorityOfLargeValuesDoesNotSwallowTheRest) {
  // Group g has g large values, and output g reads only the others of that group.
  const Tensor<1, Int> channel = arange(32 * 32);
  const Tensor<1, Bool> is_large = channel * 5 % 32 < channel / 32;
  const Tensor<2> plain = ((channel / 32 == arange(32).unsqueeze(1)) & (is_large == false)).to<Float>();
  const Tensor<2> large = cat({Tensor<2>{{6}, {50}, {-300}, {1e20}} * ones({1, 1024}),
                               random_matrix(1, 1024, 1, 20, 40), random_matrix(1, 1024, 2, 100, 700)},
                              0);
  const Tensor<2> x = where(is_large, large, 1).eval();
  for (const Scheme scheme : {Scheme::q8_0(), Scheme::q4_0(), Scheme::int8_affine().per_block(16)}) {
    const Tensor<2> weight = quantize(plain, scheme);
    with_every_kernel(x, weight, [&](const Tensor<2>& y) { expect_linear(y, x, weight, 32 * 0x1p-24); });
  }
}

TEST(QuantizedProducts, OutlierChannelsAddNoErrorWhateverTheirWeights) {
  constexpr std::int64_t depth = 768;
  const Tensor<1, Int> channel = arange(depth);
  const Tensor<2> bell = bell_matrix(5, depth, 1);
  const Tensor<2> factors = {{20}, {-20}, {100}, {1e4}, {1e30}};
  // The first columns have zero weights on the outliers, the next small ones, and the last ordinary ones.
  const Tensor<2> dampings = repeat(Tensor<2>{{0}, {0.02}, {1}}, 11, 0);
  const Tensor<2> plain = bell_matrix(33, depth, 2);
  // One outlier, one in every group, and more than the kernel for one row takes at once.
  for (const Tensor<1, Bool>& is_outlier : {channel == depth - 1, channel % 33 == 0, channel % 32 / 6 == 2}) {
    const Tensor<2> x = where(is_outlier, bell * factors, bell).eval();
    for (const Scheme scheme : product_schemes()) {
      SCOPED_TRACE(testing::Message() << scheme << " with " << nonzero(is_outlier).dim(0) << " outliers");
      const Tensor<2> weight = quantize(where(is_outlier, plain * dampings, plain), scheme);
      const Tensor<2> exact = linear(x.to(DType::f64), weight.to(DType::f64)).eval();
      const Tensor<2> ordinary = where(is_outlier, 0, x).to(DType::f64);
      // The outliers may add only the roundings of f32. The rest is judged by the ordinary channels alone: a row may be
      // off by 1% of their root mean square, and one output by about six deviations of such an error.
      const Tensor<2> of_f32 = (2e-6 * sum_of_magnitudes(x, weight)).eval();
      const Tensor<2> each = (2.5e-3 * sum_of_magnitudes(ordinary, weight)).eval();
      const Tensor<1> of_row = (0.01 * sqrt(sum(linear(square(ordinary), square(weight.to(DType::f64))), 1))).eval();
      with_every_kernel(x, weight, [&](const Tensor<2>& y) {
        const Tensor<2> error = relu(abs(y - exact) - of_f32);
        expect_all(error <= each, 1);
        expect_all(norm(error, 1) <= of_row, 1);
      });
    }
  }
}

TEST(QuantizedProducts, HeavyTailsZerosAndExtremeMagnitudes) {
  constexpr std::int64_t depth = 768;
  const Tensor<2> bell = bell_matrix(1, depth, 1);
  const Tensor<2> other = bell_matrix(1, depth, 2);
  const Tensor<2> x = cat({bell / other, bell * exp(4 * other), bell * exp(random_matrix(1, depth, 3, -100, 70)),
                           relu(bell - 1) * exp(other), where(arange(depth) % 32 < 20, 1e4, bell), bell * 0,
                           bell * Tensor<2>{{1e35}, {3e26}, {1e-26}, {5e-28}, {1e-37}, {1e-42}}},
                          0)
                          .eval();
  const Tensor<2> plain = bell_matrix(9, depth, 4);
  for (const Scheme scheme : product_schemes()) {
    // The scales of the int8 and int4 schemes are f32, so those weights can be tiny too.
    for (const double size : {1.0, to_string(scheme).starts_with("int") ? 1e-15 : 1e-4}) {
      SCOPED_TRACE(testing::Message() << scheme << " with weights of " << size);
      const Tensor<2> weight = quantize(plain * size, scheme);
      const Tensor<2> exact = linear(x.to(DType::f64), weight.to(DType::f64)).eval();
      // Each term may also lose half of the smallest subnormal number.
      const Tensor<2> bound = (2.5e-3 * sum_of_magnitudes(x, weight) + depth * 0x1p-150).eval();
      with_every_kernel(x, weight, [&](const Tensor<2>& y) { expect_all(abs(y - exact) <= bound, 1); });
    }
  }
}

TEST(QuantizedProducts, InfinityAndNanGiveWhatTheyDoInAFloatProduct) {
  const Tensor<2> x = random_matrix(5, 768, 1);
  x(0, 70) = inf;
  x(1, 767) = -inf;
  x(2, 0) = not_a_number;
  x(3, 17) = inf;
  x(3, 18) = inf;
  const Tensor<2> plain = random_matrix(19, 768, 2);
  plain.slice(3).assign(zeros({768}));
  plain(4, 70) = 0;
  for (const Scheme scheme : product_schemes()) {
    SCOPED_TRACE(testing::Message() << scheme);
    const Tensor<2> weight = quantize(plain, scheme);
    const Tensor<2> exact = linear(x, dequantize(weight)).eval();
    with_every_kernel(x, weight, [&](const Tensor<2>& y) {
      expect_identical(y.narrow(0, 0, 4), exact.narrow(0, 0, 4));
      expect_linear(y.narrow(0, 4, 1), as_rounded(x.narrow(0, 4, 1)), weight);
    });
  }
}

TEST(QuantizedProducts, ARowDoesNotDependOnTheValuesOfTheOthers) {
  const Tensor<2> weight = quantize(random_matrix(40, 256, 1), Scheme::q8_0());
  for (const std::int64_t rows : {3, 70}) {
    const Tensor<2> x = (random_matrix(rows, 256, 2) / random_matrix(rows, 256, 3)).eval();
    const Tensor<2> alone = zeros({rows, 256});
    alone.slice(0).assign(x.slice(-1));
    expect_identical(linear(x, weight).slice(-1), linear(alone, weight).slice(0));
  }
}

TEST(QuantizedProducts, ManyOutliersInOtherRowsChangeNoBit) {
  // With 64 such rows the weights that the outliers meet are decoded in advance, and with one they are not.
  for (const Scheme scheme : {Scheme::iq4_nl(), Scheme::q4_1(), Scheme::q2_k(), Scheme::nvfp4()}) {
    SCOPED_TRACE(scheme);
    const std::int64_t depth = 3 * scheme.block_size().value();
    const Tensor<2> weight = random_blocks(scheme, 19, depth, 1);
    const Tensor<2> x = (random_matrix(64, depth, 2) * exp(random_matrix(64, depth, 3, -2, 2))).eval();
    const Tensor<2> alone = where(arange(64).unsqueeze(1) == 5, x, 0).eval();
    const Tensor<2> rounded = as_rounded(x).eval();
    on_every_target([&] {
      const Tensor<2> y = linear(x, weight).eval();
      expect_linear(y, rounded, weight, tolerance_without_cancelling(depth));
      expect_identical(y.slice(5), linear(alone, weight).slice(5));
    });
  }
}

TEST(QuantizedProducts, GradientsReachTheFloatOperandUnrounded) {
  const Tensor<2> gradient = random_matrix(6, 64, 1);
  const Tensor<2> x = random_matrix(6, 64, 2).require_grad();
  for (const Scheme scheme : {Scheme::q4_0(), Scheme::int8_affine()}) {
    const Tensor<2> weight = quantize(random_matrix(64, 64, 3), scheme);
    expect_linear(backward(linear(x, weight), gradient)[x], gradient, weight.transpose());
    expect_linear(backward(matmul(x, weight), gradient)[x], gradient, weight);
    expect_linear(backward(matmul(weight, x.transpose()), gradient.transpose())[x].contiguous(), gradient,
                  weight.transpose());
  }
}

TEST(QuantizedProducts, CheckpointRepeatsTheRoundingOfTheFirstRun) {
  const Tensor<2> x = random_matrix(6, 64, 1).require_grad();
  const Tensor<2> weight = quantize(random_matrix(8, 64, 2), Scheme::q8_0());
  const auto layer = [&](const Tensor<2>& input) { return sum(square(linear(input, weight))); };
  Tensor<0> direct;
  Tensor<0> repeated;
  {
    const FloatActivations exact;
    direct = layer(x);
    repeated = checkpoint(layer, x);
  }
  expect_identical(backward(repeated)[x], backward(direct)[x]);
}

TEST(QuantizedProducts, AnAdapterTrainsOverFrozenWeights) {
  const Tensor<2> first = quantize(random_matrix(64, 64, 1, -0.2, 0.2), Scheme::q4_0());
  const Tensor<2> second = quantize(random_matrix(16, 64, 2, -0.2, 0.2), Scheme::q8_0());
  const Tensor<2> x = random_matrix(128, 64, 3, -1, 1);
  const auto network = [&](const Tensor<2>& down, const Tensor<2>& up) {
    return linear(tanh(linear(x, first) + linear(linear(x, down), up)), second);
  };
  const Tensor<2> target = network(random_matrix(2, 64, 4, -0.3, 0.3), random_matrix(64, 2, 5, -0.5, 0.5));
  const Tensor<2> down = random_matrix(4, 64, 6, -0.1, 0.1).require_grad();
  const Tensor<2> up = zeros({64, 4}).require_grad();
  const auto loss = [&] { return mean(square(network(down, up) - target)); };
  const auto initial = loss().item<double>();
  AdamW optimizer({down, up}, {.learning_rate = 0.02});
  for (int step = 0; step < 150; ++step) optimizer.step(backward(loss()));
  EXPECT_LT(loss().item<double>(), initial / 50);
}

TEST(QuantizedProducts, NoFloatCopyOfTheWeightIsMade) {
  const Tensor<2> plain = random_matrix(2048, 1024, 1);
  for (const Tensor<2>& weight : {quantize(plain, Scheme::q4_k()), random_blocks(Scheme::iq2_xs(), 2048, 1024, 1),
                                  plain.to(DType::f16), plain.to(DType::bf16)}) {
    weight.eval();
    for (const std::int64_t rows : {1, 16}) {
      const Tensor<2> x = random_matrix(rows, 1024, 2).require_grad();
      const ThreadCount one(1);
      reset_peak_memory();
      const std::int64_t before = memory_stats().live_bytes;
      backward(sum(linear(x, weight)))[x].eval();
      EXPECT_LT(memory_stats().peak_bytes - before, plain.byte_size() / 4);
    }
  }
}

TEST(QuantizedProducts, NoGgufTypeIsCopiedToFloatsForAnyNumberOfRows) {
  constexpr std::int64_t side = 1024;
  const ThreadCount one(1);
  for (const Scheme scheme : every_gguf_scheme()) {
    const Tensor<2> weight = random_blocks(scheme, 1, side, 1).expand({side, side}).contiguous();
    for (const std::int64_t rows : {1, 3, 4, 65}) {
      const Tensor<2> x = ones({rows, side}).eval();
      reset_peak_memory();
      const std::int64_t before = memory_stats().live_bytes;
      linear(x, weight).eval();
      EXPECT_LT(memory_stats().peak_bytes - before, side * side) << scheme << " with " << rows << " rows";
    }
  }
}

}  // namespace
}  // namespace kiln::test
