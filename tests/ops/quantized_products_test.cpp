// Products with a quantized or 16-bit operand.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"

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

/// What the documentation says that the integer kernels make of `x`. A GPU has none.
Tensor<2> as_rounded(const Tensor<2>& x) {
  if (!on_cpu()) return x;
  const Tensor<2> padded = cat({x, zeros({x.dim(0), (32 - x.dim(1) % 32) % 32})}, 1);
  return dequantize(quantize(padded, Scheme::int8_symmetric().per_block(32))).narrow(1, 0, x.dim(1));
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

TEST(QuantizedProducts, EverySchemeMultipliesTheRoundedActivationsExactly) {
  for (const Scheme scheme : product_schemes()) {
    const std::int64_t block = scheme.block_size().value_or(1);
    for (const std::int64_t least_depth : {33, 162, 700}) {
      const std::int64_t depth = (least_depth + block - 1) / block * block;
      SCOPED_TRACE(testing::Message() << scheme << " at depth " << depth);
      const Tensor<2> weight = quantize(random_matrix(37, depth, 1) * random_matrix(37, 1, 2), scheme);
      for (const std::int64_t rows : {1, 3, 7}) {
        const Tensor<2> x = random_matrix(rows, depth, 3) * exp(random_matrix(1, depth, 4));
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
    // These are rounded to 127, and to the codes whose planes are largest.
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

TEST(QuantizedProducts, ViewsOfEitherOperand) {
  const Tensor<2> x = random_matrix(5, 768, 1);
  for (const Scheme scheme : product_schemes()) {
    SCOPED_TRACE(testing::Message() << scheme);
    const Tensor<2> whole = quantize(random_matrix(21, 1536, 2), scheme);
    for (const Tensor<2>& weight :
         {whole.narrow(1, 768, 768), whole.narrow(1, 0, 768).flip(0), whole.reshape({42, 768}).narrow(0, 3, 1),
          whole.reshape({42, 768}), whole.narrow(0, 2, 1).narrow(1, 0, 768).expand({9, 768})}) {
      expect_linear(linear(x, weight), as_rounded(x), weight);
      expect_linear(linear(x.transpose().contiguous().transpose().flip(0), weight), as_rounded(x).flip(0), weight);
      expect_linear(matmul(weight, x.transpose()), weight, as_rounded(x));
      expect_linear(matmul(weight, x.slice(1)).unsqueeze(0), as_rounded(x).narrow(0, 1, 1), weight);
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
      const Tensor<2> x = random_matrix(rows, 256, 3);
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

TEST(QuantizedProducts, ZeroWeightsGiveZeroAndANonFiniteActivationSpoilsOnlyItsRow) {
  const Tensor<2> plain = random_matrix(4, 96, 1) * Tensor<2>{{0}, {1e-3}, {0}, {1}};
  for (const Scheme scheme : {Scheme::int8_symmetric().per_channel(0), Scheme::int4_affine().per_channel(0)}) {
    const Tensor<2> weight = quantize(plain, scheme);
    for (const std::int64_t rows : {3, 8}) {
      const Tensor<2> x = random_matrix(rows, 96, 2, 0, 100);
      x(1, 70) = inf;
      x(2, 0) = not_a_number;
      on_every_target([&] {
        const Tensor<2> y = linear(x, weight);
        expect_values(y.slice(0, Range{0, 4, 2}), {0, 0});
        expect_all(on_cpu() ? is_nan(y.narrow(0, 1, 2)) : !is_finite(y.narrow(0, 1, 2)), 1);
        expect_linear(y.narrow(0, 0, 1), as_rounded(x.narrow(0, 0, 1)), weight);
      });
    }
  }
}

TEST(QuantizedProducts, TinyActivationsRoundAsQuantizeDoes) {
  if (!on_cpu()) GTEST_SKIP() << "a GPU does not round activations";
  const Tensor<2> weight = quantize(random_matrix(3, 64, 1) * 1e30, Scheme::int8_symmetric());
  for (const double size : {0.0, 1e-44, 1e-39}) {
    const Tensor<2> x = random_matrix(4, 64, 2) * size;
    on_every_target([&] { expect_linear(linear(x, weight), as_rounded(x), weight); });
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
  for (const Tensor<2>& weight : {quantize(plain, Scheme::q4_k()), plain.to(DType::f16), plain.to(DType::bf16)}) {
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

}  // namespace
}  // namespace kiln::test
