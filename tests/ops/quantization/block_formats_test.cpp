// Every type of GGUF's in the operations that read it, whether or not Kiln can encode it.
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/expect.h"
#include "support/random_blocks.h"

namespace kiln::test {
namespace {

TEST(BlockFormats, EachNamedSchemeHasItsOwnRowOfTheTable) {
  const std::pair<Scheme, const char*> names[] = {
      {Scheme::q2_k(), "q2_k"},     {Scheme::q3_k(), "q3_k"},       {Scheme::iq4_nl(), "iq4_nl"},
      {Scheme::iq4_xs(), "iq4_xs"}, {Scheme::mxfp4(), "mxfp4"},     {Scheme::nvfp4(), "nvfp4"},
      {Scheme::tq1_0(), "tq1_0"},   {Scheme::tq2_0(), "tq2_0"},     {Scheme::iq1_s(), "iq1_s"},
      {Scheme::iq1_m(), "iq1_m"},   {Scheme::iq2_xxs(), "iq2_xxs"}, {Scheme::iq2_xs(), "iq2_xs"},
      {Scheme::iq2_s(), "iq2_s"},   {Scheme::iq3_xxs(), "iq3_xxs"}, {Scheme::iq3_s(), "iq3_s"}};
  for (const auto& [scheme, name] : names) EXPECT_EQ(to_string(scheme), name);
}

TEST(BlockFormats, ValuesAreMadeOfCodesScalesAndOffsets) {
  for (const Scheme& scheme : every_gguf_scheme()) {
    SCOPED_TRACE(scheme);
    EXPECT_EQ(Scheme::parse(to_string(scheme)), scheme);
    const Tensor<2> q = random_blocks(scheme, 3, 512, 1);
    const Quantization parameters = quantization_of(q);
    EXPECT_EQ(parameters.scheme, scheme);
    expect_all(parameters.zero_point, 0);
    const auto by_span = [&](const auto& tensor) { return tensor.reshape({parameters.scale.size(), -1}); };
    const auto scaled = by_span(codes(q)).to<Float>() * by_span(parameters.scale);
    expect_all(scaled + by_span(offsets_of(q)) == by_span(q), 1);
  }
}

TEST(BlockFormats, ViewsRowsAndPrintingGiveTheValuesOfTheWhole) {
  for (const Scheme& scheme : every_gguf_scheme()) {
    SCOPED_TRACE(scheme);
    const Tensor<2> q = random_blocks(scheme, 5, 512, 2);
    const Tensor<2> values = dequantize(q).eval();
    on_every_target([&] { expect_identical(dequantize(q.narrow(1, 3, 501)), values.narrow(1, 3, 501)); });
    expect_identical(dequantize(q.transpose()), values.transpose());
    expect_identical(embedding(ints({4, 0, 4}), q), embedding(ints({4, 0, 4}), values));
    expect_identical(take(q, 1, ints({511, 17})), take(values, 1, ints({511, 17})));
    const Tensor<2> copy = q.flip(0).narrow(1, 256, 256).clone();
    EXPECT_EQ(scheme_of(copy), scheme);
    expect_identical(dequantize(copy), values.flip(0).narrow(1, 256, 256));
    EXPECT_TRUE(to_string(q).ends_with("quantization:  \"" + to_string(scheme) + "\",\n}"));
  }
}

TEST(BlockFormats, QuantizingWithoutAnEncoderThrows) {
  EXPECT_ERROR(ValueError, "iq2_xs, but has no encoder", quantize(ones({256}), Scheme::iq2_xs()));
  EXPECT_ERROR(ValueError, "no encoder", fake_quantize(ones({0, 256}), Scheme::iq1_m()));
  EXPECT_ERROR(ValueError, "no encoder", calibrate(ones({256}), Scheme::iq3_s()));
}

}  // namespace
}  // namespace kiln::test
