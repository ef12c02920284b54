// Joining quantized tensors without decoding them.
#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/expect.h"
#include "support/schemes.h"

namespace kiln::test {
namespace {

using Parts = std::vector<Tensor<dynamic>>;

/// Each seed gives another range, and so other parameters.
Tensor<dynamic> seeded_part(const Scheme& scheme, const Shape& shape, int seed) {
  const std::int64_t count = zeros(shape).size();
  return quantize(floats(uniform(count, static_cast<unsigned>(seed), -1, seed), shape), scheme);
}

void expect_joins(const Parts& parts, std::int64_t axis, const Scheme& scheme) {
  SCOPED_TRACE(testing::Message() << scheme << " along " << axis);
  const Tensor<dynamic> joined = cat_quantized(parts, axis);
  EXPECT_EQ(quantization_of(joined).scheme, scheme);
  std::vector<Tensor<dynamic, Int>> own_codes;
  for (const Tensor<dynamic>& part : parts) own_codes.push_back(codes(part));
  expect_identical(codes(joined), cat(own_codes, axis));
  expect_identical(dequantize(joined), cat(parts, axis));
}

TEST(CatQuantized, BlocksJoinAlongEveryAxis) {
  for (const Scheme& scheme : assorted_schemes()) {
    if (!scheme.block_size()) continue;
    const auto a = seeded_part(scheme, {2, 3, 256}, 1);
    const auto b = seeded_part(scheme, {4, 3, 512}, 2);
    expect_joins({a, b.narrow(2, 256, 256).flip({0}), a.narrow(0, 0, 0)}, 0, scheme);
    expect_joins({a.narrow(1, 1, 1).expand({2, 2, 256}), a}, 1, scheme);
    expect_joins({b.narrow(0, 1, 2), a}, -1, scheme);
  }
}

TEST(CatQuantized, IntegerCodesJoinWhereverTheirGroupsAllow) {
  for (const Scheme& scheme : integer_schemes) {
    // With odd sizes, the 4-bit codes of a part start in the middle of a byte.
    const auto rows = seeded_part(scheme.per_channel(0), {3, 7}, 1);
    expect_joins({rows, seeded_part(scheme.per_channel(-2), {5, 7}, 2), rows.narrow(0, 0, 0)}, 0, scheme_of(rows));
    expect_joins({rows.narrow(1, 2, 5), rows}, 1, scheme_of(rows));
    expect_joins({rows.transpose(), seeded_part(scheme.per_channel(1), {7, 1}, 3)}, 1, scheme.per_channel(1));
    expect_joins({seeded_part(scheme.per_block(7), {3, 7}, 1), seeded_part(scheme.per_block(7), {3, 21}, 2)}, 1,
                 scheme.per_block(7));

    const auto whole = seeded_part(scheme, {3, 7}, 1);
    expect_joins({whole, whole.flip({1})}, 0, scheme);
    expect_joins({whole}, 1, scheme);
    expect_joins({whole, seeded_part(scheme, {3, 2}, 2)}, -1, scheme.per_channel(1));
  }
}

TEST(CatQuantized, EmptyPartsGiveAnEmptyQuantizedTensor) {
  for (const Scheme& scheme : assorted_schemes()) {
    const auto none = quantize(zeros({0, 256}), scheme);
    expect_type(cat_quantized({none, none}, 1), DType::qfloat, {0, 512});
    expect_type(dequantize(cat_quantized({none, none}, 1)), DType::f32, {0, 512});
  }
}

TEST(CatQuantized, KeepsTheTypeOfItsPartsWhilePlainCatGivesFloats) {
  const Tensor<2> q = quantize(ones({2, 32}), Scheme::q8_0());
  const Tensor<2> joined = cat_quantized({q, q});
  EXPECT_EQ(joined.byte_size(), 2 * q.byte_size());
  expect_type(cat_quantized({AnyTensor(q), q}, 1), DType::qfloat, {2, 64});
  expect_type(cat({q, q}), DType::f32, {4, 32});
}

TEST(CatQuantized, WhatCannotKeepItsCodesThrows) {
  const auto q = seeded_part(Scheme::q8_0(), {32, 32}, 1);
  EXPECT_ERROR(ValueError, "no tensors", cat_quantized(Parts()));
  EXPECT_ERROR(IndexError, "cat_quantized", cat_quantized({q, q}, 2));
  EXPECT_ERROR(ShapeError, "may differ only on axis 1", cat_quantized({q, q.narrow(0, 0, 3)}, 1));
  EXPECT_ERROR(TypeError, "tensor 1 is f32, not quantized", cat_quantized({q, dequantize(q)}));
  EXPECT_ERROR(TypeError, "tensor 0 is q8_0 and tensor 1 is q4_0", cat_quantized({q, quantize(q, Scheme::q4_0())}));
  EXPECT_ERROR(ShapeError, "tensor 1 is a [32, 32] view that cuts across", cat_quantized({q, q.transpose()}));
  EXPECT_ERROR(ShapeError, "tensor 0 is a [32, 16] view that cuts across", cat_quantized({q.narrow(1, 0, 16), q}, 1));
  const Scheme by_rows = Scheme::int8_affine().per_channel(0);
  EXPECT_ERROR(ValueError, "only along their channels",
               cat_quantized({seeded_part(by_rows, {2, 3}, 1), seeded_part(by_rows, {2, 3}, 2)}, 1));
}

}  // namespace
}  // namespace kiln::test
