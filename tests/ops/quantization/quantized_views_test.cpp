// Views and copies of packed tensors, and the operations that read them.
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "kiln/kiln.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/schemes.h"

namespace kiln::test {
namespace {

Tensor<dynamic> packed_matrix(const Scheme& scheme, std::int64_t rows, std::int64_t columns) {
  return quantize(floats(uniform(rows * columns, 1, -2, 3), {rows, columns}), scheme);
}

/// `x` is [37, 512].
std::vector<AnyTensor> views_of_matrix(const AnyTensor& x) {
  const AnyTensor cube = x.reshape({37, 2, 256});
  return {x,
          x.transpose(),
          x.flip({0}),
          x.flip({0, 1}).transpose(),
          x.slice(3),
          x.slice(36, 511),
          x.transpose().slice(77),
          x.narrow(0, 5, 30),
          x.narrow(0, 5, 2),
          x.narrow(0, 5, 1),
          x.narrow(0, 0, 0),
          x.narrow(1, 256, 256),
          x.narrow(1, 3, 301).transpose(),
          x.slice(Range{1, 37, 3}, Range{2, 512, 5}),
          x.slice(Range{1, 37, 3}, Range{511, 0, -100}),
          x.reshape({-1}),
          x.reshape({-1}).narrow(0, 1, 777),
          x.reshape({512, 37}),
          x.narrow(0, 1, 2).unfold(1, 3, 2),
          x.narrow(0, 1, 2).expand({3, 2, 512}),
          x.narrow(1, 9, 1).expand({37, 5}),
          x.diagonal(4),
          cube.permute({2, 0, 1}),
          cube.swap_dims(0, 1)};
}

TEST(QuantizedViews, KeepTheCodesAndTheirCopiesKeepTheValues) {
  for (const Scheme& scheme : assorted_schemes()) {
    const auto q = packed_matrix(scheme, 37, 512);
    const auto views = views_of_matrix(q);
    const auto of_codes = views_of_matrix(codes(q).eval());
    const auto of_values = views_of_matrix(dequantize(q).eval());
    for (std::size_t i = 0; i < views.size(); ++i) {
      SCOPED_TRACE(testing::Message() << scheme << ", view " << i);
      const auto view = views[i].as<dynamic>();
      ASSERT_EQ(view.dtype(), DType::qfloat);
      expect_identical(codes(view), of_codes[i]);
      expect_identical(dequantize(view), of_values[i]);
      expect_identical(dequantize(view.reshape({-1})), of_values[i].reshape({-1}));

      const auto copy = view.clone();
      EXPECT_TRUE(copy.is_contiguous());
      expect_identical(dequantize(copy), of_values[i]);
      if (copy.dtype() != DType::qfloat) {
        EXPECT_ERROR(ShapeError, "cuts across the groups", quantization_of(view));
        continue;
      }
      EXPECT_EQ(scheme_of(copy), scheme_of(view));
      EXPECT_EQ(copy.byte_size(), view.byte_size());
      expect_identical(quantization_of(copy).scale, quantization_of(view).scale);
      expect_identical(offsets_of(copy), offsets_of(view));
      if (std::ranges::count(gguf_schemes, scheme) > 0) continue;
      expect_identical(codes(quantize(of_values[i].as<dynamic>(), quantization_of(view))), of_codes[i]);
    }
  }
}

TEST(QuantizedViews, AreDecodedAlikeOnEveryTargetAndNumberOfThreads) {
  for (const Scheme& scheme : assorted_schemes()) {
    const auto q = packed_matrix(scheme, 70, 512);
    const auto expected = dequantize(q).eval().narrow(1, 3, 501);
    const ThreadCount three(3);
    on_every_target([&] {
      expect_identical(dequantize(q.narrow(1, 3, 501)), expected);
      expect_identical(dequantize(q.narrow(1, 3, 501).transpose()), expected.transpose());
    });
  }
}

TEST(QuantizedViews, HaveTheSchemeThatDescribesThem) {
  const Scheme whole = Scheme::int4_affine();
  const auto q = packed_matrix(whole.per_channel(-2), 6, 64);
  const auto scale = quantization_of(q).scale;
  EXPECT_EQ(scheme_of(q.unsqueeze(0)), whole.per_channel(-2));
  EXPECT_EQ(scheme_of(q.narrow(0, 2, 1)), whole.per_channel(-2));
  EXPECT_EQ(scheme_of(q.transpose().clone()), whole.per_channel(1));
  EXPECT_EQ(scheme_of(q.slice(4)), whole);
  expect_identical(quantization_of(q.slice(4)).scale, scale.slice(4));
  expect_identical(quantization_of(q.flip(0).transpose()).scale, scale.flip(0));
  EXPECT_EQ(q.flatten().clone().dtype(), DType::f32);

  const auto blocks = packed_matrix(Scheme::q4_0(), 6, 64);
  for (const auto& aligned : {blocks.flip(0), blocks.narrow(1, 32, 32), blocks.reshape(Shape{-1})}) {
    EXPECT_EQ(scheme_of(aligned.clone()), Scheme::q4_0());
  }
  for (const auto& cut : {blocks.transpose(), blocks.flip(1), blocks.narrow(1, 16, 32), blocks.narrow(1, 0, 16)}) {
    EXPECT_EQ(cut.clone().dtype(), DType::f32);
    EXPECT_TRUE(to_string(cut).ends_with("  quantization:  \"q4_0\",\n}"));
  }
}

TEST(QuantizedViews, CostOnlyWhatTheyRead) {
  for (const Scheme& scheme :
       {Scheme::q4_k(), Scheme::int4_affine().per_block(32), Scheme::int8_affine().per_channel(0)}) {
    SCOPED_TRACE(scheme);
    const auto q = packed_matrix(scheme, 400, 256);
    const auto rows = ints({399, 0, 7});
    const Meter meter;
    const auto whole = q.clone();
    EXPECT_EQ(meter.live_bytes(), 0);
    const auto row = q.slice(9).clone();
    EXPECT_EQ(meter.live_bytes(), row.byte_size());
    [[maybe_unused]] const auto found = {dequantize(q.slice(9)).eval(), embedding(rows, q).eval(),
                                         take(q, 1, rows % 256).eval()};
    EXPECT_GT(q(3, 3), -3);
    EXPECT_LT(meter.elements(), q.size() / 20);
    EXPECT_LT(meter.live_bytes(), q.size() / 10);
    EXPECT_ERROR(IndexError, "400", embedding(ints({1, 400}), q));
  }
}

TEST(QuantizedViews, EightBitChannelsAreDequantizedInsideAReduction) {
  const auto q = packed_matrix(Scheme::int8_affine().per_channel(0), 100, 256);
  const Meter meter;
  const auto total = sum(square(q)).eval();
  EXPECT_EQ(meter.kernels(), 1);
}

/// One or more of each family but the products, which have tests of their own. `x` is at least [4, 4].
std::vector<AnyTensor> results_of_each_family(const Tensor<dynamic>& x) {
  const auto indices = ints({2, 0, -1});
  const auto row = x.slice(1);
  const auto image = x.unsqueeze(0).unsqueeze(0);
  const auto corner = x.narrow(0, 1, 3).narrow(1, 1, 3);
  const auto leaf = ones(x.shape()).require_grad();
  const auto target = zeros(x.shape());
  target.assign(x);
  target.slice(0) += row;
  return {x + row,
          exp(x),
          gelu(x),
          glu(x.narrow(1, 0, 4), 1),
          prelu(x, row.narrow(0, 0, 1)),
          clamp(x, 0, 1),
          lerp(x, row, row),
          where(x > 0, x, row),
          is_close(x, row),
          x.to<Int>(),
          x.to<Bool>(),
          x.to(DType::bf16),
          x.require_grad(),
          scalar(double{x(2, 3)}),
          target,
          backward(sum(x * leaf))[leaf],
          sum(x, 0),
          argmax(x, 1),
          var(x, 1),
          norm(x),
          logsumexp(x, 1),
          median(x, 1),
          cumsum(x, 0),
          sort(x, 1).values,
          topk(x, 2, 0).values,
          searchsorted(floats({-1, 0, 1}), x),
          take(x, 0, indices),
          take(x, 1, indices),
          take(x.flatten(), 0, indices),
          embedding(indices + 1, x),
          gather(x, 1, ints({1, 3, 0, 2}, {2, 2})),
          gather(x, 0, argsort(x, 0)),
          gather_nd(x, ints({1, 3, 2, 0}, {2, 2})),
          gather_nd(x, ints({3, 1}, {2, 1})),
          scatter(x, 1, ints({1, 3, 0, 2}, {2, 2}), corner.narrow(0, 0, 2).narrow(1, 0, 2)),
          index_add(x, 0, indices + 1, x.narrow(0, 0, 3)),
          slice_assign(x, {2}, row),
          mask_select(x, x > 2.5),
          nonzero(x),
          cat({x, x}, 1),
          stack({row, row}),
          pad(x, {{0, 1, 2}, {1, 2, 1}}),
          roll(x, 3, 1),
          repeat(x, 2, 0),
          tile(x, {2, 1}),
          tril(x),
          diag(corner),
          dequantize(rearrange(x, "a b -> (b a)")),
          softmax(x, 0),
          layer_norm(x, row, row),
          rms_norm(x, row),
          rope(x.narrow(1, 0, 4)),
          conv2d(image, corner.unsqueeze(0).unsqueeze(0)),
          max_pool2d(image, {2, 2}),
          avg_pool2d(image, {2, 2}),
          interpolate(image, {.size = 5}),
          mse_loss(x, x.flip(0)),
          cross_entropy(corner, ints({0, 2, 1}))};
}

TEST(QuantizedViews, EveryOperationReadsThemAsTheirValues) {
  for (const Scheme& scheme : {Scheme::q6_k(), Scheme::int4_affine().per_block(32), Scheme::int4_symmetric(),
                               Scheme::int8_affine().per_channel(0)}) {
    const auto q = packed_matrix(scheme, 12, 256);
    for (const auto& view : {q, q.transpose(), q.flip(0).narrow(1, 3, 7)}) {
      const auto found = results_of_each_family(view);
      const auto expected = results_of_each_family(dequantize(view).eval());
      for (std::size_t i = 0; i < found.size(); ++i) {
        SCOPED_TRACE(testing::Message() << scheme << " as " << view.shape() << ", result " << i);
        expect_identical(found[i], expected[i]);
      }
    }
  }
}

}  // namespace
}  // namespace kiln::test
