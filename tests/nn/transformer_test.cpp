// The transformer layers' caches, precisions and adapters. tests/differential compares their values with libtorch's.
#include "kiln/nn/transformer.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "nn/networks.h"
#include "nn/sequences.h"

namespace kiln::test {
namespace {

nn::TransformerOptions small_layers(bool norm_first = false, double dropout = 0) {
  return {.dim_feedforward = 32,
          .dropout = dropout,
          .activation = [](const auto& x) { return gelu(x); },
          .batch_first = true,
          .norm_first = norm_first};
}

TEST(Transformer, HasTheNamesOfPyTorchInItsOrder) {
  Names expected;
  for (const char* name : {"self_attn.in_proj_weight", "self_attn.out_proj.weight", "linear1.weight", "linear2.weight",
                           "norm1.weight", "norm2.weight"})
    expected.push_back(std::string("encoder.layers.0.") + name);
  expected.emplace_back("encoder.norm.weight");
  for (const char* name : {"self_attn.in_proj_weight", "self_attn.out_proj.weight", "multihead_attn.in_proj_weight",
                           "multihead_attn.out_proj.weight", "linear1.weight", "linear2.weight", "norm1.weight",
                           "norm2.weight", "norm3.weight"})
    expected.push_back(std::string("decoder.layers.0.") + name);
  expected.emplace_back("decoder.norm.weight");
  EXPECT_EQ(names_of(nn::parameters(nn::Transformer(8, 2, 1, 1, {.bias = false}))), expected);
}

TEST(Transformer, TheLayersOfAStackStartDifferent) {
  seed(1);
  const nn::TransformerEncoder encoder(8, 2, 2, small_layers());
  EXPECT_FALSE(encoder.norm.has_value());
  EXPECT_TRUE(all(encoder.layers[0].linear1.weight != encoder.layers[1].linear1.weight));
}

TEST(Transformer, StepsOfAnEncoderEqualOneCausalPass) {
  const NoGrad decoding;
  seed(1);
  const Tensor<3> x = sequences({2, 6, 8}).as<3>();
  for (const bool norm_first : {false, true}) {
    const nn::TransformerEncoder encoder(8, 2, 2, small_layers(norm_first), nn::LayerNorm(8));
    const Tensor<3> whole = encoder(x, {.causal = true});
    std::vector<KeyValueCache> caches(2);
    for (const std::int64_t count : {3, 1, 2}) {
      const std::int64_t first = caches[1].length();
      expect_alike(encoder.step(x.narrow(1, first, count), caches), whole.narrow(1, first, count));
    }
  }
}

TEST(Transformer, StepsOfADecoderEqualOneCausalPass) {
  const NoGrad decoding;
  seed(1);
  const AnyTensor source = sequences({2, 4, 8}, 2);
  const Tensor<3> x = sequences({2, 6, 8}).as<3>();
  const nn::AttentionMasks padded = {.key_padding_mask = Tensor<2, Int>{{0, 0, 0, 0}, {0, 0, 1, 1}} == 1};
  for (const bool norm_first : {false, true}) {
    const nn::Transformer model(8, 2, 1, 2, small_layers(norm_first));
    const Tensor<3> whole = model(source, x, {.source = padded, .target = {.causal = true}, .memory = padded});
    std::vector<nn::DecoderCache> caches = model.decoder.start(model.encoder(source, padded));
    for (const std::int64_t count : {3, 1, 2}) {
      const std::int64_t first = caches[1].target.length();
      // A copy that takes another path, as in a beam search, does not disturb it.
      std::vector<nn::DecoderCache> branch = caches;
      expect_type(model.decoder.step(x.narrow(1, 0, 1), branch), DType::f32, {2, 1, 8});
      expect_alike(model.decoder.step(x.narrow(1, first, count), caches, {.memory = padded}),
                   whole.narrow(1, first, count));
    }
    EXPECT_EQ(caches[0].memory.length(), 4);
  }
}

TEST(Transformer, AStepThatThrowsLeavesEveryCache) {
  const NoGrad decoding;
  seed(1);
  const nn::Transformer model(8, 2, 2, 2, small_layers());
  const AnyTensor x = sequences({2, 3, 8});
  std::vector<nn::DecoderCache> caches = model.decoder.start(x, KeyValueCache(DType::f16));
  EXPECT_EQ(caches[1].memory.keys().dtype(), DType::f16);
  expect_type(model.decoder.step(x, caches), DType::f32, {2, 3, 8});
  EXPECT_ERROR(ShapeError, "key_padding_mask",
               model.decoder.layers[0].step(x, caches[0], {.memory = {.key_padding_mask = zeros<Bool>({2, 9})}}));
  EXPECT_ERROR(ValueError, "cannot be causal", model.decoder.step(x, caches, {.memory = {.causal = true}}));
  caches[1].memory = {};
  EXPECT_ERROR(ValueError, "it must come from start(memory)", model.decoder.step(x, caches));
  for (const nn::DecoderCache& cache : caches) EXPECT_EQ(cache.target.length(), 3);
  EXPECT_ERROR(ValueError, "it must be empty", model.decoder.start(x, caches[0].target));

  std::vector<KeyValueCache> mixed = {KeyValueCache(), KeyValueCache(Scheme::q8_0())};
  EXPECT_ERROR(ShapeError, "multiples of 32", model.encoder.step(x, mixed));
  EXPECT_EQ(mixed[0].length(), 0);
  mixed.pop_back();
  EXPECT_ERROR(ValueError, "there are 1 caches for 2 layers", model.encoder.step(x, mixed));
  EXPECT_ERROR(ValueError, "the number of layers is 0", nn::TransformerDecoder(8, 2, 0));
}

TEST(Transformer, DropoutTakesEachBranchWhileTraining) {
  seed(1);
  nn::TransformerDecoderLayer layer(8, 2, small_layers(true, 1));
  const AnyTensor x = sequences({3, 8});
  expect_identical(layer(x, x), x);
  nn::set_training(layer, false);
  seed(1);
  expect_identical(layer(x, x), nn::TransformerDecoderLayer(8, 2, small_layers(true))(x, x));
}

TEST(Transformer, UsesTheAdapterOfEachLinearLayer) {
  seed(1);
  nn::TransformerDecoderLayer adapted(8, 2, small_layers());
  const AnyTensor x = sequences({2, 3, 8});
  const auto linears = nn::modules<nn::Linear>(adapted);
  ASSERT_EQ(linears.size(), 4U);
  for (const auto& [name, layer] : linears) {
    const auto [out, in] = layer->weight.dims();
    layer->lora = nn::LoraAdapter{.a = rand({2, in}) - 0.5, .b = rand({out, 2}) - 0.5};
  }
  const AnyTensor expected = adapted(x, x);
  for (const auto& [name, layer] : linears) {
    layer->weight = layer->weight.detach() + matmul(layer->lora->b, layer->lora->a);
    layer->lora.reset();
  }
  expect_alike(adapted(x, x), expected);
}

TEST(Transformer, RunsInACheckpoint) {
  seed(1);
  const nn::Transformer model(8, 2, 1, 1, small_layers(false, 0.3));
  expect_same_in_checkpoint(
      model, [&](const AnyTensor& x) { return model(x, x * 2, {.target = {.causal = true}}); }, sequences({2, 4, 8}));
}

TEST(Transformer, RunsInLowPrecision) {
  seed(1);
  nn::TransformerDecoderLayer layer(32, 2, small_layers(true));
  expect_runs_in_low_precision(
      layer, [&](const AnyTensor& x) { return layer(x, x, {.target = {.causal = true}}); }, sequences({2, 5, 32}));
}

}  // namespace
}  // namespace kiln::test
