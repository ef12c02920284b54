// MultiheadAttention's layouts, masks and caches. tests/differential compares its values with libtorch's.
#include "kiln/nn/attention.h"

#include <gtest/gtest.h>

#include <cstdint>

#include "nn/networks.h"
#include "nn/sequences.h"

namespace kiln::test {
namespace {

nn::MultiheadAttention seeded_attention(const nn::MultiheadAttentionOptions& options = {.batch_first = true},
                                        std::int64_t features = 8) {
  seed(1);
  nn::MultiheadAttention layer(features, 2, options);
  nn::init::uniform(layer.in_proj_bias, -0.5, 0.5);
  nn::init::uniform(layer.out_proj.bias, -0.5, 0.5);
  return layer;
}

TEST(MultiheadAttention, HasTheNamesOfPyTorchInItsOrder) {
  EXPECT_EQ(names_of(nn::parameters(nn::MultiheadAttention(8, 2))),
            (Names{"in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"}));
  EXPECT_EQ(names_of(nn::parameters(nn::MultiheadAttention(8, 2, {.bias = false, .vdim = 3}))),
            (Names{"q_proj_weight", "k_proj_weight", "v_proj_weight", "out_proj.weight"}));
}

TEST(MultiheadAttention, TakesEachLayoutOnlyWhenItIsNamed) {
  const AnyTensor x = sequences({3, 5, 8});
  const AnyTensor expected = seeded_attention()(x);
  const Tensor<3> swapped = seeded_attention({.batch_first = false})(x.as<3>().swap_dims(0, 1));
  EXPECT_TRUE(swapped.is_contiguous());
  expect_alike(swapped.swap_dims(0, 1), expected);
  expect_alike(seeded_attention()(x, x.clone(), x.clone()), expected);

  const nn::MultiheadAttention unnamed = seeded_attention({});
  expect_alike(unnamed(x.slice(1)), expected.slice(1));
  EXPECT_ERROR(ValueError, "make the layer with .batch_first = true", unnamed(x));
}

TEST(MultiheadAttention, PaddingHasNoEffectEvenIfItIsNaN) {
  const nn::MultiheadAttention layer = seeded_attention();
  const AnyTensor query = sequences({2, 3, 8});
  const AnyTensor memory = sequences({2, 5, 8}, 2);
  memory.slice(1, Range{2}).fill(not_a_number);
  const AnyTensor padding = is_nan(memory.slice(Range{}, Range{}, 0));
  const AnyTensor shorter = memory.slice(1, Range{0, 2});
  const auto [output, weights] = layer.with_weights(query, memory, memory, {.key_padding_mask = padding});
  const auto alone = layer.with_weights(query.slice(1), shorter, shorter);
  expect_identical(output, layer(query, memory, memory, {.key_padding_mask = padding}));
  expect_alike(output.slice(1), alone.output);
  expect_alike(weights.slice(1).narrow(2, 0, 2), alone.weights);
  expect_all(weights.slice(1).narrow(2, 2, 3), 0);
  expect_alike(layer(query.slice(1), memory.slice(1), memory.slice(1), {.key_padding_mask = padding.slice(1)}),
               alone.output);
}

TEST(MultiheadAttention, TheMasksAgreeAndCombine) {
  const nn::MultiheadAttention layer = seeded_attention();
  const Tensor<3> x = sequences({2, 4, 8}).as<3>();
  const Tensor<2, Bool> later = arange(4).unsqueeze(1) < arange(4);
  const nn::AttentionResult<3> causal = layer.with_weights(x, x, x, {.causal = true});
  const Tensor<2> bias = where(later, -inf, zeros({4, 4}));
  for (const nn::AttentionMasks& masks : std::initializer_list<nn::AttentionMasks>{
           {.hidden_keys = later},
           {.hidden_keys = later.reshape({1, 1, 4, 4})},
           {.score_bias = bias},
           {.hidden_keys = later & (arange(4) == 3), .score_bias = where(arange(4) == 3, 0, bias)}}) {
    const nn::AttentionResult<3> masked = layer.with_weights(x, x, x, masks);
    expect_alike(masked.output, causal.output);
    expect_alike(masked.weights, causal.weights);
  }
  expect_alike(sum(causal.weights, 3), ones({2, 2, 4}));
}

TEST(MultiheadAttention, AMaskOfThreeAxesHasTheHeadsOfEachSequenceTogether) {
  const AnyTensor x = sequences({3, 4, 8});
  const AnyTensor hidden = (arange(6).reshape({6, 1, 1}) == 3) & (arange(4) == 2);
  const AnyTensor weights = seeded_attention().with_weights(x, x, x, {.hidden_keys = hidden.expand({6, 4, 4})}).weights;
  expect_all(weights.slice(1, 1, Range{}, 2), 0);
  expect_values(sum(weights == 0), {4});
}

TEST(MultiheadAttention, AQueryThatSeesNothingGivesTheBias) {
  const nn::MultiheadAttention layer = seeded_attention();
  const AnyTensor x = sequences({3, 8});
  const AnyTensor none = x.narrow(0, 0, 0);
  for (const auto& [output, weights] :
       {layer.with_weights(x, x, x, {.key_padding_mask = arange(3) >= 0}), layer.with_weights(x, none, none)}) {
    expect_identical(output, layer.out_proj.bias.expand({3, 8}));
    expect_values(sum(weights), {0});
  }
  expect_type(layer(none), DType::f32, {0, 8});
  expect_type(layer(zeros({0, 3, 8})), DType::f32, {0, 3, 8});
}

TEST(MultiheadAttention, StepsEqualOneCausalPass) {
  const NoGrad decoding;
  const AnyTensor padding = Tensor<2, Int>{{0, 0, 0, 0, 0, 0, 0}, {1, 0, 0, 1, 0, 0, 0}} == 1;
  for (const bool batch_first : {true, false}) {
    const nn::MultiheadAttention layer = seeded_attention({.batch_first = batch_first});
    const int time = batch_first ? 1 : 0;
    const AnyTensor x = sequences({7, 2, 8}).swap_dims(0, time);
    const AnyTensor whole = layer(x, {.causal = true, .key_padding_mask = padding});
    KeyValueCache cache;
    for (const std::int64_t count : {3, 1, 2, 1}) {
      const std::int64_t first = cache.length();
      expect_alike(
          layer.step(x.narrow(time, first, count), cache, {.key_padding_mask = padding.narrow(1, 0, first + count)}),
          whole.narrow(time, first, count));
    }
    EXPECT_EQ(cache.length(), 7);
  }
}

TEST(MultiheadAttention, TheTypeOfACacheIsNotThatOfTheResult) {
  const NoGrad decoding;
  nn::MultiheadAttention layer = seeded_attention({}, 64);
  const AnyTensor x = sequences({4, 64});
  const AnyTensor whole = layer(x, {.causal = true});
  KeyValueCache quantized(Scheme::q8_0());
  expect_alike(layer.step(x, quantized), whole, 0x1p-6);
  nn::to(layer, DType::bf16);
  KeyValueCache wide;
  expect_type(layer.step(x.to(DType::bf16), wide), DType::bf16, {4, 64});
}

TEST(MultiheadAttention, AttendsToKeysThatWereProjectedOnce) {
  const NoGrad decoding;
  const nn::MultiheadAttention layer = seeded_attention({.kdim = 3, .vdim = 5, .batch_first = true});
  const AnyTensor query = sequences({2, 4, 8});
  const AnyTensor key = sequences({1, 6, 3}, 2);
  const AnyTensor value = sequences({1, 6, 5}, 3);
  KeyValueCache cache;
  layer.append_to(cache, key, value);
  expect_alike(layer.attend_to(cache, query), layer(query, key.expand({2, 6, 3}), value.expand({2, 6, 5})));
  EXPECT_EQ(cache.length(), 6);
  EXPECT_ERROR(ShapeError, "the cache holds keys [1, 2, 6, 4], but the query [4, 16] needs [1, 4, length, 4]",
               nn::MultiheadAttention(16, 4).attend_to(cache, zeros({4, 16})));
}

TEST(MultiheadAttention, AStepThatThrowsLeavesTheCache) {
  const nn::MultiheadAttention layer = seeded_attention();
  const AnyTensor x = sequences({2, 3, 8});
  KeyValueCache cache;
  EXPECT_ERROR(GradientError, "use NoGrad", layer.step(x, cache));
  const NoGrad decoding;
  const nn::AttentionMasks too_short = {.key_padding_mask = zeros<Bool>({2, 3})};
  EXPECT_ERROR(ShapeError, "key_padding_mask is [2, 3]", layer.step(x.slice(0), cache, too_short));
  expect_alike(layer.step(x, cache, too_short), layer(x, {.causal = true}));
  EXPECT_ERROR(ShapeError, "but must be [2, 6]", layer.step(x, cache, too_short));
  EXPECT_EQ(cache.length(), 3);
}

TEST(MultiheadAttention, DropsWeightsOnlyWhileTraining) {
  nn::MultiheadAttention layer = seeded_attention({.dropout = 1});
  const AnyTensor x = sequences({3, 8});
  expect_identical(layer(x), layer.out_proj.bias.expand({3, 8}));
  nn::set_training(layer, false);
  expect_identical(layer(x), seeded_attention()(x));
}

TEST(MultiheadAttention, RunsInLowPrecision) {
  nn::MultiheadAttention layer = seeded_attention({.batch_first = true}, 32);
  expect_runs_in_low_precision(
      layer, [&](const AnyTensor& x) { return layer(x, x.narrow(1, 0, 3), x.narrow(1, 2, 3)); }, sequences({2, 5, 32}));
}

TEST(MultiheadAttention, RefusesWhatDoesNotFit) {
  EXPECT_ERROR(ValueError, "10 features do not divide into 4 heads", nn::MultiheadAttention(10, 4));
  EXPECT_ERROR(ValueError, "into 0 heads", nn::MultiheadAttention(8, 0));
  EXPECT_ERROR(ValueError, "the dropout 2 is not", nn::MultiheadAttention(8, 2, {.dropout = 2}));
  const nn::MultiheadAttention layer = seeded_attention();
  const AnyTensor x = sequences({3, 4, 8});
  EXPECT_ERROR(ShapeError, "the input [4, 7] is not [length, 8]", layer(zeros({4, 7})));
  EXPECT_ERROR(ShapeError, "the input [8] is not", layer(zeros(Shape{8})));
  EXPECT_ERROR(ShapeError, "the value [3, 4, 7] is not", layer(x, x, zeros({3, 4, 7})));
  EXPECT_ERROR(ShapeError, "may differ only in their features", layer(x, x, zeros({1, 4, 8})));
  EXPECT_ERROR(ShapeError, "have different batches", layer(x, zeros({1, 4, 8}), zeros({1, 4, 8})));
  EXPECT_ERROR(TypeError, "key_padding_mask is of f32", layer(x, {.key_padding_mask = ones({3, 4})}));
  EXPECT_ERROR(TypeError, "hidden_keys is of i64", layer(x, {.hidden_keys = ones<Int>({4, 4})}));
  EXPECT_ERROR(TypeError, "score_bias is of bool", layer(x, {.score_bias = zeros<Bool>({4, 4})}));
  EXPECT_ERROR(ShapeError, "hidden_keys [3, 4, 4] does not fit the scores [3, 2, 4, 4]",
               layer(x, {.hidden_keys = zeros<Bool>({3, 4, 4})}));
}

}  // namespace
}  // namespace kiln::test
