// The encoders of GGUF's types: their error, their exact bytes, and the blocks that are awkward for them.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <random>
#include <utility>

#include "kiln/kiln.h"
#include "ops/quantization/packing.h"
#include "support/data.h"
#include "support/engine.h"

namespace kiln::test {
namespace {

struct SearchedType {
  Scheme scheme;
  /// The relative error of `ggml_quantize_chunk` on `bell_shaped_weights`, without an importance matrix.
  double error_of_ggml;
  /// The hash of Kiln's own blocks for them. It must be the same on every machine.
  std::uint32_t hash;
};

constexpr SearchedType searched_types[] = {
    {Scheme::q2_k(), 0.31030, 0xB02E'7425},  {Scheme::q3_k(), 0.16202, 0x3CEA'4A70},
    {Scheme::q4_k(), 0.07563, 0x6CF1'F28C},  {Scheme::q5_k(), 0.03857, 0xFA5E'3B61},
    {Scheme::q6_k(), 0.01939, 0x5A03'30C9},  {Scheme::iq4_nl(), 0.08290, 0x4361'F858},
    {Scheme::iq4_xs(), 0.08392, 0xBE9E'518C}};

/// Each is a sum of four random bytes, and about one in 61 is three times as large.
Tensor<dynamic> bell_shaped_weights() {
  std::mt19937 random(1);
  Values values(16'384);
  for (double& value : values) {
    const auto word = static_cast<std::uint32_t>(random());
    value = -510;
    for (int shift = 0; shift < 32; shift += 8) value += (word >> shift) & 255;
    value *= word % 61 == 0 ? 0x3p-13 : 0x1p-13;
  }
  return floats(values, {64, 256});
}

AnyTensor blocks_of(const AnyTensor& x) { return detail::parts_of(x).value().packed; }

/// The 32-bit FNV-1a hash.
std::uint32_t hash_of_blocks(const AnyTensor& x) {
  std::uint32_t hash = 0x811C'9DC5;
  for (const std::uint8_t byte : blocks_of(x).to_vector<std::uint8_t>()) hash = (hash ^ byte) * 16'777'619;
  return hash;
}

double encoding_error(const Tensor<dynamic>& x, const Scheme& scheme) {
  return (norm(quantize(x, scheme) - x) / norm(x)).item<double>();
}

TEST(Encoders, TheSearchLosesLessThanGgml) {
  const auto x = bell_shaped_weights();
  for (const SearchedType& type : searched_types) {
    EXPECT_LT(encoding_error(x, type.scheme), type.error_of_ggml) << type.scheme;
  }
  EXPECT_LT(encoding_error(x, Scheme::q4_k()), encoding_error(x, Scheme::q4_0()));
}

TEST(Encoders, TheSearchFavorsOutliersAndWeightsThatAreNearlyZero) {
  const auto x = bell_shaped_weights();
  const auto size = abs(x) / sqrt(mean(square(x)));
  const auto errors = square(quantize(x, Scheme::q4_k()) - x);
  const auto mean_where = [&](const auto& chosen) {
    return (sum(where(chosen, errors, 0.0)) / sum(chosen.template to<Float>())).template item<double>();
  };
  // Without weights, the rounding error would be about the same at every size.
  const double usual = mean_where((size > 0.5) & (size < 1.5));
  EXPECT_LT(mean_where(size < 0.05), 0.7 * usual);
  EXPECT_LT(mean_where(size > 3.5), 0.7 * usual);
}

TEST(Encoders, TheSearchGivesTheSameBytesEverywhere) {
  const auto x = bell_shaped_weights();
  for (const SearchedType& type : searched_types) {
    on_every_target([&] { EXPECT_EQ(hash_of_blocks(quantize(x, type.scheme)), type.hash) << type.scheme; });
    for (const int threads : {1, 3}) {
      const ThreadCount count(threads);
      EXPECT_EQ(hash_of_blocks(quantize(x, type.scheme)), type.hash) << type.scheme;
    }
  }
}

TEST(Encoders, SmallBlocksDoNotDependOnTheirNeighbors) {
  const auto x = bell_shaped_weights().reshape({-1, 32}).narrow(0, 0, 24);
  expect_identical(blocks_of(quantize(x.narrow(0, 3, 13), Scheme::iq4_nl())),
                   blocks_of(quantize(x, Scheme::iq4_nl()).narrow(0, 3, 13)));
}

TEST(Encoders, TheOthersGiveTheBytesOfTheGgufPackage) {
  // These are the hashes of what `gguf.quantize` gives, in version 0.19.
  const std::pair<Scheme, std::uint32_t> hashes[] = {{Scheme::q8_0(), 0xEA96'0AD7},  {Scheme::q4_0(), 0x1221'BE35},
                                                     {Scheme::q4_1(), 0xC603'64F5},  {Scheme::q5_0(), 0xC55D'592C},
                                                     {Scheme::q5_1(), 0x0347'566E},  {Scheme::mxfp4(), 0x6EEA'BF1C},
                                                     {Scheme::tq1_0(), 0xB40A'C31B}, {Scheme::tq2_0(), 0x2B5D'F5DB}};
  const auto x = bell_shaped_weights();
  for (const auto& [scheme, hash] : hashes) EXPECT_EQ(hash_of_blocks(quantize(x, scheme)), hash) << scheme;
}

TEST(Encoders, Mxfp4CoversTheRangeOfF32) {
  const auto rounded = [](double value) { return quantize(full({32}, value), Scheme::mxfp4()).slice(0); };
  expect_values(rounded(0), {0});
  expect_values(rounded(-0x1.8p-127), {-0x1.8p-127});
  expect_values(rounded(0x1p-140), {0});
  expect_values(rounded(0x1.FFFFFEp127), {0x1.8p127});
  // The logarithm of the first rounds up to 10, so that 1024 is among its codes.
  expect_values(rounded(0x1.FFFFFEp9), {1024});
  expect_values(rounded(1023), {768});
}

TEST(Encoders, TernaryWeightsAreExact) {
  const auto x = floats(whole_numbers(512, 1, -1, 1)) * 0.375;
  for (const Scheme& scheme : {Scheme::tq1_0(), Scheme::tq2_0()}) {
    expect_all(quantize(x, scheme) == x, 1);
    expect_all(quantize(zeros({256}), scheme), 0);
    EXPECT_ERROR(ValueError, "too large for the f16 scales", quantize(x * 2e5, scheme));
  }
}

TEST(Encoders, TheSearchTakesAwkwardBlocks) {
  const auto x = bell_shaped_weights().narrow(0, 0, 4);
  const auto first_span = arange(256) < 32;
  for (const SearchedType& type : searched_types) {
    SCOPED_TRACE(type.scheme);
    const Scheme& scheme = type.scheme;
    on_every_target([&] {
      expect_all(quantize(zeros({256}), scheme), 0);
      expect_identical(blocks_of(quantize(-zeros({256}), scheme)), blocks_of(quantize(zeros({256}), scheme)));
      // A constant or a lone value is off only by the rounding of an f16 unit.
      for (const double value : {0.7, -0.7, 3e4, -3e4}) {
        EXPECT_LT(encoding_error(full({256}, value), scheme), 0x1p-10);
      }
      const auto lone = where(arange(256) == 77, 5.0, zeros({256}));
      EXPECT_NEAR(quantize(lone, scheme).slice(77).item<double>(), 5, 5 * 0x1p-8);
      expect_all(where(first_span, quantize(where(first_span, 0.0, x), scheme), 0.0), 0);

      // At these sizes the f16 units of some types are subnormal, and those of others are large.
      for (const double size : {1e-3, 1e6}) EXPECT_LT(encoding_error(x * size, scheme), 1.2 * type.error_of_ggml);
      // Without a zero point, a type loses up to half of its codes.
      for (const double sign : {1, -1}) EXPECT_LT(encoding_error(abs(x) * sign, scheme), 2 * type.error_of_ggml);
      // No type has a step below 2^-24.
      for (const double size : {1e-6, 1e-9, 1e-20, 1e-42}) {
        expect_all(abs(quantize(x * size, scheme) - x * size) <= 0x1p-22, 1);
      }
    });
    for (const double large : {1e9, -1e20, 3e38}) {
      EXPECT_ERROR(ValueError, "too large for the f16 scales", quantize(where(x > 0, large, -large), scheme));
    }
    EXPECT_ERROR(ValueError, "NaN", quantize(where(first_span, x, not_a_number), scheme));
  }
}

}  // namespace
}  // namespace kiln::test
