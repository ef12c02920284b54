// Each layer against the module of torch::nn that has its name. layer_comparison.h says what is compared.
#include <gtest/gtest.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/instancenorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>
#include <torch/nn/modules/pooling.h>
#include <torch/nn/modules/rnn.h>
#include <torch/nn/modules/transformer.h>
#include <torch/nn/modules/transformercoder.h>
#include <torch/nn/modules/transformerlayer.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <source_location>
#include <tuple>
#include <vector>

#include "differential/layer_comparison.h"
#include "kiln/nn.h"
#include "kiln/random.h"

namespace kiln::differential {
namespace {

namespace tn = torch::nn;
using Caller = std::source_location;

class TorchLayers : public testing::Test {
  void SetUp() override {
    at::manual_seed(18);
    seed(18);
  }
};

/// A module that is training is called twice, so that its statistics move twice, and then once in evaluation.
TorchModule described(tn::Module& module) {
  return {module.named_parameters().pairs(), module.named_buffers().pairs(),
          module.is_training() ? std::vector{true, true, false} : std::vector{false},
          [&module](bool training) { module.train(training); }};
}

template <class Holder>
Holder evaluating(Holder module) {
  module->eval();
  return module;
}

/// For layers that take one tensor and give one.
template <class Ours, class Theirs>
void compare_on(Ours ours, Theirs theirs, const at::Tensor& input, Caller where = Caller::current()) {
  compare_layers(
      ours, [&](const KilnList& x) { return KilnList{ours(x[0])}; }, described(*theirs),
      [&](const AtenList& x) { return AtenList{theirs->forward(x[0])}; }, {input}, where);
}

template <class Theirs>
void compare_start(detail::ModuleRef ours, Theirs theirs, Caller where = Caller::current()) {
  compare_initial_values(ours, described(*theirs), where);
}

/// torch::nn has this only in Python.
struct TorchRMSNorm : tn::Module {
  TorchRMSNorm(at::IntArrayRef sizes, double eps)
      : weight(register_parameter("weight", at::ones(sizes))), epsilon(eps) {}

  at::Tensor forward(const at::Tensor& x) const { return at::rms_norm(x, weight.sizes(), weight, epsilon); }

  at::Tensor weight;
  double epsilon;
};

// clang-format off
TEST_F(TorchLayers, LinearAndEmbedding) {
  compare_on(nn::Linear(5, 7), tn::Linear(5, 7), at::randn({2, 3, 5}));
  compare_on(nn::Linear(5, 7, {.bias = false}), tn::Linear(tn::LinearOptions(5, 7).bias(false)), at::randn({5}));
  compare_on(nn::Embedding(6, 4), tn::Embedding(6, 4), at::randint(6, {3, 5}, at::kLong));
  compare_on(nn::Embedding(6, 4, {.padding_index = -2}), tn::Embedding(tn::EmbeddingOptions(6, 4).padding_idx(-2)), at::arange(12) % 6);
}

TEST_F(TorchLayers, Convolutions) {
  compare_on(nn::Conv1d(4, 6, 3, {.stride = 2, .padding = 1, .groups = 2}), tn::Conv1d(tn::Conv1dOptions(4, 6, 3).stride(2).padding(1).groups(2)), at::randn({2, 4, 9}));
  compare_on(nn::Conv1d(2, 3, 4, {.same = true, .padding_mode = PadMode::reflect}), tn::Conv1d(tn::Conv1dOptions(2, 3, 4).padding(torch::kSame).padding_mode(torch::kReflect)), at::randn({2, 2, 9}));
  compare_on(nn::Conv2d(3, 4, {3, 2}, {.padding = {1, 0}, .dilation = {1, 2}, .bias = false}), tn::Conv2d(tn::Conv2dOptions(3, 4, {3, 2}).padding({1, 0}).dilation({1, 2}).bias(false)), at::randn({3, 6, 7}));
  compare_on(nn::Conv2d(3, 4, {3, 5}, {.dilation = 2, .same = true}), tn::Conv2d(tn::Conv2dOptions(3, 4, {3, 5}).dilation(2).padding(torch::kSame)), at::randn({2, 3, 6, 7}));
  compare_on(nn::Conv2d(3, 4, 3, {.stride = 2, .padding = {2, 1}, .padding_mode = PadMode::reflect}), tn::Conv2d(tn::Conv2dOptions(3, 4, 3).stride(2).padding({2, 1}).padding_mode(torch::kReflect)), at::randn({2, 3, 6, 7}));
  compare_on(nn::Conv2d(3, 4, 4, {.same = true, .padding_mode = PadMode::edge}), tn::Conv2d(tn::Conv2dOptions(3, 4, 4).padding(torch::kSame).padding_mode(torch::kReplicate)), at::randn({2, 3, 6, 7}));
  compare_on(nn::Conv3d(2, 3, {2, 3, 1}, {.padding = {1, 2, 0}, .padding_mode = PadMode::edge}), tn::Conv3d(tn::Conv3dOptions(2, 3, {2, 3, 1}).padding({1, 2, 0}).padding_mode(torch::kReplicate)), at::randn({2, 2, 4, 5, 3}));
  compare_on(nn::ConvTranspose1d(4, 6, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 2}), tn::ConvTranspose1d(tn::ConvTranspose1dOptions(4, 6, 3).stride(2).padding(1).output_padding(1).groups(2)), at::randn({2, 4, 5}));
  compare_on(nn::ConvTranspose2d(3, 2, {2, 3}, {.stride = {2, 1}, .dilation = 2, .bias = false}), tn::ConvTranspose2d(tn::ConvTranspose2dOptions(3, 2, {2, 3}).stride({2, 1}).dilation(2).bias(false)), at::randn({2, 3, 4, 5}));
  compare_on(nn::ConvTranspose3d(2, 3, 2, {.stride = 2}), tn::ConvTranspose3d(tn::ConvTranspose3dOptions(2, 3, 2).stride(2)), at::randn({2, 2, 3, 2, 3}));
}

TEST_F(TorchLayers, Norms) {
  compare_on(nn::LayerNorm(7), tn::LayerNorm(tn::LayerNormOptions({7})), at::randn({2, 3, 7}));
  compare_on(nn::LayerNorm({3, 7}, {.epsilon = 0.1}), tn::LayerNorm(tn::LayerNormOptions({3, 7}).eps(0.1)), at::randn({2, 3, 7}));
  compare_on(nn::LayerNorm(7, {.affine = false}), tn::LayerNorm(tn::LayerNormOptions({7}).elementwise_affine(false)), at::randn({2, 7}));
  compare_on(nn::RMSNorm(7, {.epsilon = 1e-6}), std::make_shared<TorchRMSNorm>(at::IntArrayRef{7}, 1e-6), at::randn({2, 3, 7}));
  compare_on(nn::RMSNorm({3, 7}, {.epsilon = 0.1}), std::make_shared<TorchRMSNorm>(at::IntArrayRef{3, 7}, 0.1), at::randn({2, 3, 7}));
  compare_on(nn::GroupNorm(2, 6), tn::GroupNorm(2, 6), at::randn({3, 6, 2, 4}));
  compare_on(nn::GroupNorm(3, 6, {.epsilon = 0.1, .affine = false}), tn::GroupNorm(tn::GroupNormOptions(3, 6).eps(0.1).affine(false)), at::randn({3, 6, 5}));
  compare_on(nn::InstanceNorm1d(3), tn::InstanceNorm1d(3), at::randn({3, 8}));
  compare_on(nn::InstanceNorm2d(3, {.epsilon = 0.1, .affine = true}), tn::InstanceNorm2d(tn::InstanceNormOptions(3).eps(0.1).affine(true)), at::randn({2, 3, 4, 5}));
  compare_on(nn::InstanceNorm3d(3, {.affine = true}), tn::InstanceNorm3d(tn::InstanceNormOptions(3).affine(true)), at::randn({2, 3, 2, 4, 3}));
}

TEST_F(TorchLayers, BatchNormAndItsStatistics) {
  compare_on(nn::BatchNorm1d(3), tn::BatchNorm1d(3), at::randn({6, 3}) * 2 + 1);
  compare_on(nn::BatchNorm1d(3, {.momentum = std::nullopt}), tn::BatchNorm1d(tn::BatchNormOptions(3).momentum(std::nullopt)), at::randn({4, 3, 5}) + 1);
  compare_on(nn::BatchNorm2d(3, {.epsilon = 0.1, .momentum = 0.4, .affine = false}), tn::BatchNorm2d(tn::BatchNormOptions(3).eps(0.1).momentum(0.4).affine(false)), at::randn({2, 3, 4, 5}) + 1);
  compare_on(nn::BatchNorm3d(3, {.track_running_stats = false}), tn::BatchNorm3d(tn::BatchNormOptions(3).track_running_stats(false)), at::randn({2, 3, 2, 3, 2}));
}

TEST_F(TorchLayers, ActivationsAndDropout) {
  const at::Tensor x = at::randn({2, 3, 4}) * 2;
  compare_on(nn::Identity(), tn::Identity(), x);
  compare_on(nn::Flatten(), tn::Flatten(), x);
  compare_on(nn::ReLU(), tn::ReLU(), x);
  compare_on(nn::LeakyReLU(), tn::LeakyReLU(), x);
  compare_on(nn::LeakyReLU{0.3}, tn::LeakyReLU(tn::LeakyReLUOptions().negative_slope(0.3)), x);
  compare_on(nn::PReLU(), tn::PReLU(), x);
  compare_on(nn::PReLU(3), tn::PReLU(tn::PReLUOptions().num_parameters(3)), x);
  compare_on(nn::GELU(), tn::GELU(), x);
  compare_on(nn::GELU{GeluApproximation::tanh}, tn::GELU(tn::GELUOptions().approximate("tanh")), x);
  compare_on(nn::SiLU(), tn::SiLU(), x);
  compare_on(nn::Sigmoid(), tn::Sigmoid(), x);
  compare_on(nn::Tanh(), tn::Tanh(), x);
  compare_on(nn::Dropout(), evaluating(tn::Dropout()), x);
  compare_on(nn::Dropout2d(), evaluating(tn::Dropout2d()), x.unsqueeze(0));
}

TEST_F(TorchLayers, Pooling) {
  const at::Tensor rows = at::randn({2, 3, 11});
  const at::Tensor images = at::randn({2, 3, 7, 8});
  const at::Tensor volumes = at::randn({2, 2, 6, 5, 7});
  compare_on(nn::MaxPool1d(3), tn::MaxPool1d(3), rows);
  compare_on(nn::MaxPool2d({3, 2}, {.stride = 2, .padding = 1, .dilation = {1, 2}, .ceil_mode = true}), tn::MaxPool2d(tn::MaxPool2dOptions({3, 2}).stride(2).padding(1).dilation({1, 2}).ceil_mode(true)), images);
  compare_on(nn::MaxPool3d({2, 3, 2}, {.stride = {1, 2, 2}, .padding = 1, .dilation = {2, 1, 1}, .ceil_mode = true}), tn::MaxPool3d(tn::MaxPool3dOptions({2, 3, 2}).stride({1, 2, 2}).padding(1).dilation({2, 1, 1}).ceil_mode(true)), volumes);
  compare_on(nn::AvgPool1d(3, {.padding = 1}), tn::AvgPool1d(tn::AvgPool1dOptions(3).padding(1)), rows);
  compare_on(nn::AvgPool2d(3, {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false}), tn::AvgPool2d(tn::AvgPool2dOptions(3).stride(2).padding(1).ceil_mode(true).count_include_pad(false)), images);
  compare_on(nn::AvgPool3d({3, 2, 3}, {.stride = 2, .padding = {1, 0, 1}, .ceil_mode = true, .count_include_pad = false}), tn::AvgPool3d(tn::AvgPool3dOptions({3, 2, 3}).stride(2).padding({1, 0, 1}).ceil_mode(true).count_include_pad(false)), volumes);
  compare_on(nn::AdaptiveMaxPool1d(4), tn::AdaptiveMaxPool1d(4), rows);
  compare_on(nn::AdaptiveMaxPool2d({3, 2}), tn::AdaptiveMaxPool2d(tn::AdaptiveMaxPool2dOptions({3, 2})), images);
  compare_on(nn::AdaptiveMaxPool3d({4, 2, 3}), tn::AdaptiveMaxPool3d(tn::AdaptiveMaxPool3dOptions({4, 2, 3})), volumes);
  compare_on(nn::AdaptiveAvgPool1d(4), tn::AdaptiveAvgPool1d(4), rows);
  compare_on(nn::AdaptiveAvgPool2d({3, 5}), tn::AdaptiveAvgPool2d(tn::AdaptiveAvgPool2dOptions({3, 5})), images);
  compare_on(nn::AdaptiveAvgPool3d({4, 2, 3}), tn::AdaptiveAvgPool3d(tn::AdaptiveAvgPool3dOptions({4, 2, 3})), volumes.select(0, 0));
}

TEST_F(TorchLayers, Sequential) {
  compare_on(nn::Sequential(nn::Conv2d(2, 4, 3, {.bias = false}), nn::BatchNorm2d(4), nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(), nn::Linear(16, 3)),
             tn::Sequential(tn::Conv2d(tn::Conv2dOptions(2, 4, 3).bias(false)), tn::BatchNorm2d(4), tn::ReLU(), tn::MaxPool2d(2), tn::Flatten(), tn::Linear(16, 3)),
             at::randn({3, 2, 6, 6}));
}

TEST_F(TorchLayers, InitialValues) {
  compare_start(nn::Linear(20, 500), tn::Linear(20, 500));
  compare_start(nn::Embedding(100, 40), tn::Embedding(100, 40));
  compare_start(nn::Conv1d(6, 300, 5, {.groups = 3}), tn::Conv1d(tn::Conv1dOptions(6, 300, 5).groups(3)));
  compare_start(nn::Conv2d(4, 300, {3, 2}), tn::Conv2d(tn::Conv2dOptions(4, 300, {3, 2})));
  compare_start(nn::Conv3d(2, 300, 2), tn::Conv3d(2, 300, 2));
  compare_start(nn::ConvTranspose1d(4, 300, 3), tn::ConvTranspose1d(4, 300, 3));
  compare_start(nn::ConvTranspose2d(4, 300, 2, {.groups = 2}), tn::ConvTranspose2d(tn::ConvTranspose2dOptions(4, 300, 2).groups(2)));
  compare_start(nn::ConvTranspose3d(2, 300, 2), tn::ConvTranspose3d(2, 300, 2));
  compare_start(nn::LayerNorm({2, 3}), tn::LayerNorm(tn::LayerNormOptions({2, 3})));
  compare_start(nn::RMSNorm(3), std::make_shared<TorchRMSNorm>(at::IntArrayRef{3}, 0));
  compare_start(nn::GroupNorm(2, 4), tn::GroupNorm(2, 4));
  compare_start(nn::InstanceNorm2d(3, {.affine = true}), tn::InstanceNorm2d(tn::InstanceNormOptions(3).affine(true)));
  compare_start(nn::BatchNorm2d(3), tn::BatchNorm2d(3));
  compare_start(nn::PReLU(3), tn::PReLU(tn::PReLUOptions().num_parameters(3)));
  compare_start(nn::MultiheadAttention(32, 4), tn::MultiheadAttention(32, 4));
  compare_start(nn::MultiheadAttention(32, 4, {.kdim = 16, .vdim = 64}), tn::MultiheadAttention(tn::MultiheadAttentionOptions(32, 4).kdim(16).vdim(64)));
  compare_start(nn::TransformerEncoderLayer(256, 4, {.dim_feedforward = 300}), tn::TransformerEncoderLayer(tn::TransformerEncoderLayerOptions(256, 4).dim_feedforward(300)));
  compare_start(nn::Transformer(256, 4, 1, 1, {.dim_feedforward = 300}), tn::Transformer(tn::TransformerOptions(256, 4, 1, 1).dim_feedforward(300)));
  compare_start(nn::RNN(5, 256), tn::RNN(5, 256));
  compare_start(nn::GRU(5, 90, {.num_layers = 2}), tn::GRU(tn::GRUOptions(5, 90).num_layers(2)));
  compare_start(nn::LSTM(5, 70, {.bidirectional = true, .proj_size = 20}), tn::LSTM(tn::LSTMOptions(5, 70).bidirectional(true).proj_size(20)));
  compare_start(nn::RNNCell(5, 256), tn::RNNCell(5, 256));
  compare_start(nn::GRUCell(5, 90), tn::GRUCell(5, 90));
  compare_start(nn::LSTMCell(5, 70), tn::LSTMCell(5, 70));
}
// clang-format on

// libtorch's attention takes only [length, batch, features].

/// Unlike Python's, libtorch's `attn_mask` is a matrix, and is added to the scores even if it is of booleans.
at::Tensor additive(const at::Tensor& mask) {
  if (mask.is_floating_point()) return mask;
  return at::zeros(mask.sizes(), at::kDouble).masked_fill(mask, -std::numeric_limits<double>::infinity());
}

at::Tensor later_keys(std::int64_t length) { return additive(at::ones({length, length}, at::kBool).triu(1)); }

/// For a batch of three, whose sequences lack 0, 1 and 2 of their keys.
at::Tensor padded_keys(std::int64_t length) { return at::arange(length) >= length - at::arange(3).unsqueeze(1); }

/// It never hides the first key, since libtorch gives NaN for a query that sees none.
at::Tensor random_hidden_keys(at::IntArrayRef shape) {
  return (at::rand(shape) < 0.4) & (at::arange(shape.back()) > 0);
}

TEST_F(TorchLayers, SelfAttention) {
  for (const bool bias : {true, false}) {
    nn::MultiheadAttention ours(8, 2, {.bias = bias, .batch_first = true});
    tn::MultiheadAttention theirs(tn::MultiheadAttentionOptions(8, 2).bias(bias));
    compare_layers(
        ours, [&](const KilnList& x) { return KilnList{ours(x[0], {.causal = true, .key_padding_mask = x[1]})}; },
        described(*theirs),
        [&](const AtenList& x) {
          const at::Tensor steps = x[0].transpose(0, 1);
          return AtenList{std::get<0>(theirs(steps, steps, steps, x[1], false, later_keys(5))).transpose(0, 1)};
        },
        {at::randn({3, 5, 8}), padded_keys(5)});
  }
}

TEST_F(TorchLayers, CrossAttentionWithMasksAndWeights) {
  // libtorch refuses keys and values of different sizes.
  for (const int kdim : {8, 5}) {
    for (const at::Tensor& mask : {random_hidden_keys({4, 6}), at::randn({4, 6})}) {
      nn::MultiheadAttention ours(8, 2, {.kdim = kdim, .vdim = kdim, .batch_first = false});
      tn::MultiheadAttention theirs(tn::MultiheadAttentionOptions(8, 2).kdim(kdim).vdim(kdim));
      compare_layers(
          ours,
          [&](const KilnList& x) {
            nn::AttentionMasks masks = {.key_padding_mask = x[3]};
            (x[4].kind() == Bool ? masks.hidden_keys : masks.score_bias) = x[4];
            const auto [output, weights] = ours.with_weights(x[0], x[1], x[2], masks);
            return KilnList{output, weights};
          },
          described(*theirs),
          [&](const AtenList& x) {
            const auto [output, weights] = theirs(x[0], x[1], x[2], x[3], true, additive(x[4]), false);
            return AtenList{output, weights};
          },
          {at::randn({4, 3, 8}), at::randn({6, 3, kdim}), at::randn({6, 3, kdim}), padded_keys(6), mask});
    }
  }
}

const nn::TransformerOptions small_transformer = {.dim_feedforward = 12, .dropout = 0, .batch_first = false};

TEST_F(TorchLayers, TransformerEncoder) {
  nn::TransformerOptions options = small_transformer;
  options.activation = [](const auto& x) { return gelu(x); };
  nn::TransformerEncoder ours(8, 2, 2, options);
  tn::TransformerEncoder theirs(tn::TransformerEncoderOptions(
      tn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(12).dropout(0).activation(torch::kGELU), 2));
  compare_layers(
      ours, [&](const KilnList& x) { return KilnList{ours(x[0], {.key_padding_mask = x[1], .hidden_keys = x[2]})}; },
      described(*theirs), [&](const AtenList& x) { return AtenList{theirs(x[0], additive(x[2]), x[1])}; },
      {at::randn({5, 3, 8}), padded_keys(5), random_hidden_keys({5, 5})});
}

TEST_F(TorchLayers, Transformer) {
  for (const double dropout : {0.0, 0.5}) {
    nn::Transformer ours(8, 2, 1, 2, {.dim_feedforward = 12, .dropout = dropout, .batch_first = false});
    tn::Transformer theirs(tn::TransformerOptions(8, 2, 1, 2).dim_feedforward(12).dropout(dropout));
    theirs->train(dropout == 0);
    compare_layers(
        ours,
        [&](const KilnList& x) {
          return KilnList{ours(x[0], x[1],
                               {.source = {.key_padding_mask = x[2]},
                                .target = {.causal = true, .key_padding_mask = x[3]},
                                .memory = {.key_padding_mask = x[2], .hidden_keys = x[4]}})};
        },
        described(*theirs),
        [&](const AtenList& x) {
          return AtenList{theirs->forward(x[0], x[1], {}, later_keys(4), additive(x[4]), x[2], x[3], x[2])};
        },
        {at::randn({6, 3, 8}), at::randn({4, 3, 8}), padded_keys(6), padded_keys(4), random_hidden_keys({4, 6})});
  }
}

// libtorch has norm_first only in Python, so these call the parts of its layers.
TEST_F(TorchLayers, TransformerLayersWithTheNormFirst) {
  nn::TransformerOptions options = small_transformer;
  options.epsilon = 0.1;
  options.norm_first = true;
  const auto normalized = [](const tn::LayerNorm& norm, const at::Tensor& x) {
    return at::layer_norm(x, {8}, norm->weight, norm->bias, 0.1);
  };
  const auto attended = [](tn::MultiheadAttention& layer, const at::Tensor& x, const at::Tensor& keys) {
    return std::get<0>(layer(x, keys, keys));
  };

  nn::TransformerEncoderLayer encoder(8, 2, options);
  tn::TransformerEncoderLayer e(tn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(12).dropout(0));
  compare_layers(
      encoder, [&](const KilnList& x) { return KilnList{encoder(x[0])}; }, described(*e),
      [&](const AtenList& x) {
        const at::Tensor h = x[0] + attended(e->self_attn, normalized(e->norm1, x[0]), normalized(e->norm1, x[0]));
        return AtenList{h + e->linear2(e->linear1(normalized(e->norm2, h)).relu())};
      },
      {at::randn({5, 3, 8})});

  nn::TransformerDecoderLayer decoder(8, 2, options);
  tn::TransformerDecoderLayer d(tn::TransformerDecoderLayerOptions(8, 2).dim_feedforward(12).dropout(0));
  compare_layers(
      decoder, [&](const KilnList& x) { return KilnList{decoder(x[0], x[1])}; }, described(*d),
      [&](const AtenList& x) {
        at::Tensor h = x[0] + attended(d->self_attn, normalized(d->norm1, x[0]), normalized(d->norm1, x[0]));
        h = h + attended(d->multihead_attn, normalized(d->norm2, h), x[1]);
        return AtenList{h + d->linear2(d->linear1(normalized(d->norm3, h)).relu())};
      },
      {at::randn({4, 3, 8}), at::randn({6, 3, 8})});
}

/// The inputs are the sequences, and then optionally the initial state and the lengths.
template <class Ours, class Theirs>
void compare_single_state(Ours ours, Theirs theirs, const AtenList& inputs, Caller where = Caller::current()) {
  const bool batch_first = theirs->options.batch_first();
  compare_layers(
      ours,
      [&](KilnList x) {
        x.resize(3);
        const auto [output, hidden] = ours(x[0], {.hidden = x[1], .lengths = x[2]});
        return KilnList{output, hidden};
      },
      described(*theirs),
      [&](AtenList x) {
        x.resize(3);
        if (!x[2].defined()) return AtenList{std::get<0>(theirs(x[0], x[1])), std::get<1>(theirs(x[0], x[1]))};
        const auto [packed, hidden] = theirs->forward_with_packed_input(
            tn::utils::rnn::pack_padded_sequence(x[0], x[2], batch_first, false), x[1]);
        return AtenList{std::get<0>(tn::utils::rnn::pad_packed_sequence(packed, batch_first)), hidden};
      },
      inputs, where);
}

/// The same, with two parts of the state.
void compare_lstm(nn::LSTM ours, tn::LSTM theirs, const AtenList& inputs, Caller where = Caller::current()) {
  compare_layers(
      ours,
      [&](KilnList x) {
        x.resize(4);
        const auto [output, hidden, cell] = ours(x[0], {.hidden = x[1], .cell = x[2], .lengths = x[3]});
        return KilnList{output, hidden, cell};
      },
      described(*theirs),
      [&](const AtenList& x) {
        const auto initial = x.size() > 1 ? std::optional(std::tuple(x[1], x[2])) : std::nullopt;
        if (x.size() < 4) {
          const auto [output, state] = theirs(x[0], initial);
          return AtenList{output, std::get<0>(state), std::get<1>(state)};
        }
        const auto [packed, state] =
            theirs->forward_with_packed_input(tn::utils::rnn::pack_padded_sequence(x[0], x[3], false, false), initial);
        return AtenList{std::get<0>(tn::utils::rnn::pad_packed_sequence(packed)), std::get<0>(state),
                        std::get<1>(state)};
      },
      inputs, where);
}

// clang-format off
TEST_F(TorchLayers, Recurrent) {
  const at::Tensor steps = at::randn({6, 3, 4});
  const at::Tensor lengths = at::tensor({2, 6, 4}, at::kLong);
  compare_single_state(nn::RNN(4, 5, {.batch_first = false}), tn::RNN(4, 5), {steps});
  compare_single_state(nn::RNN(4, 5, {.num_layers = 2, .nonlinearity = nn::Nonlinearity::relu, .batch_first = true, .bidirectional = true}), tn::RNN(tn::RNNOptions(4, 5).num_layers(2).nonlinearity(torch::kReLU).batch_first(true).bidirectional(true)), {steps.transpose(0, 1), at::randn({4, 3, 5}), lengths});
  compare_single_state(nn::GRU(4, 5, {.bias = false, .batch_first = true}), tn::GRU(tn::GRUOptions(4, 5).bias(false).batch_first(true)), {steps, at::randn({1, 6, 5})});
  compare_single_state(nn::GRU(4, 5, {.num_layers = 2, .batch_first = false, .bidirectional = true}), tn::GRU(tn::GRUOptions(4, 5).num_layers(2).bidirectional(true)), {steps, at::randn({4, 3, 5}), lengths});
  compare_single_state(nn::GRU(4, 40, {.batch_first = false}), tn::GRU(4, 40), {at::randn({5, 60, 4})});
  compare_lstm(nn::LSTM(4, 5, {.batch_first = true}), tn::LSTM(tn::LSTMOptions(4, 5).batch_first(true)), {steps});
  compare_lstm(nn::LSTM(4, 5, {.bias = false, .batch_first = false}), tn::LSTM(tn::LSTMOptions(4, 5).bias(false)), {steps.narrow(0, 0, 1), at::randn({1, 3, 5}), at::randn({1, 3, 5})});
  compare_lstm(nn::LSTM(4, 5, {.num_layers = 3, .batch_first = false, .dropout = 0.5}), evaluating(tn::LSTM(tn::LSTMOptions(4, 5).num_layers(3).dropout(0.5))), {steps});
  compare_lstm(nn::LSTM(4, 5, {.num_layers = 2, .batch_first = false, .bidirectional = true, .proj_size = 2}), tn::LSTM(tn::LSTMOptions(4, 5).num_layers(2).bidirectional(true).proj_size(2)), {steps, at::randn({4, 3, 2}), at::randn({4, 3, 5}), lengths});
  // Steps of this size are fused, and not run one operation at a time.
  compare_lstm(nn::LSTM(4, 40, {.batch_first = false}), tn::LSTM(4, 40), {at::randn({5, 60, 4}), at::randn({1, 60, 40}), at::randn({1, 60, 40}), at::arange(60) % 5 + 1});
  // These have several segments, of which only some have padding.
  const at::Tensor many = at::randn({12, 100, 2});
  const at::Tensor ends = at::arange(100) % 7 + 6;
  compare_single_state(nn::RNN(2, 3, {.batch_first = false, .bidirectional = true}), tn::RNN(tn::RNNOptions(2, 3).bidirectional(true)), {many, at::randn({2, 100, 3}), ends});
  compare_single_state(nn::GRU(2, 3, {.batch_first = false, .bidirectional = true}), tn::GRU(tn::GRUOptions(2, 3).bidirectional(true)), {many, at::randn({2, 100, 3}), ends});
  compare_lstm(nn::LSTM(2, 3, {.batch_first = false, .bidirectional = true, .proj_size = 2}), tn::LSTM(tn::LSTMOptions(2, 3).bidirectional(true).proj_size(2)), {many, at::randn({2, 100, 2}), at::randn({2, 100, 3}), ends});
}
// clang-format on

template <class Ours, class Theirs>
void compare_cell(Ours ours, Theirs theirs, Caller where = Caller::current()) {
  compare_layers(
      ours, [&](const KilnList& x) { return KilnList{ours(x[0], ours(x[0])), ours(x[0], x[1])}; }, described(*theirs),
      [&](const AtenList& x) { return AtenList{theirs(x[0], theirs(x[0])), theirs(x[0], x[1])}; },
      {at::randn({3, 4}), at::randn({3, 5})}, where);
}

TEST_F(TorchLayers, RecurrentCells) {
  compare_cell(nn::RNNCell(4, 5), tn::RNNCell(4, 5));
  compare_cell(nn::RNNCell(4, 5, {.bias = false, .nonlinearity = nn::Nonlinearity::relu}),
               tn::RNNCell(tn::RNNCellOptions(4, 5).bias(false).nonlinearity(torch::kReLU)));
  compare_cell(nn::GRUCell(4, 5), tn::GRUCell(4, 5));

  nn::LSTMCell ours(4, 5);
  tn::LSTMCell theirs(4, 5);
  compare_layers(
      ours,
      [&](const KilnList& x) {
        const auto [hidden, cell] = ours(x[0], {x[1], x[2]});
        return KilnList{hidden, cell, ours(x[0]).hidden};
      },
      described(*theirs),
      [&](const AtenList& x) {
        const auto [hidden, cell] = theirs(x[0], std::tuple(x[1], x[2]));
        return AtenList{hidden, cell, std::get<0>(theirs(x[0]))};
      },
      {at::randn({3, 4}), at::randn({3, 5}), at::randn({3, 5})});
}

}  // namespace
}  // namespace kiln::differential
