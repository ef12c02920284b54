/// \file
/// The layers of a transformer (Vaswani and others, 2017), and stacks of them.
///
/// Each `step` takes only the new tokens, and is always causal. As for `MultiheadAttention::step`, it needs a `NoGrad`
/// scope or frozen weights, the keys of its masks are all the tokens so far, and if it throws no cache has changed.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "kiln/nn/attention.h"
#include "kiln/nn/dropout.h"
#include "kiln/nn/linear.h"
#include "kiln/nn/module.h"
#include "kiln/nn/normalization.h"

namespace kiln::nn {

/// The optional settings of the layers, which a stack passes on to each.
struct TransformerOptions {
  detail::NamedOnly named = {};
  /// The features between `linear1` and `linear2`.
  std::int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  /// A function that holds no tensors, such as `[](const auto& x) { return gelu(x); }`. The default is `relu`.
  std::function<AnyTensor(const AnyTensor&)> activation = {};
  /// That of the norms.
  double epsilon = 1e-5;
  BatchFirst batch_first = {};
  /// Normalizes the input of each branch, instead of its sum with that input.
  bool norm_first = false;
  /// Whether the linear layers and the norms have biases.
  bool bias = true;
};

/// Self-attention and a feed-forward network, each with a residual connection and a norm.
class TransformerEncoderLayer {
 public:
  TransformerEncoderLayer(detail::Size features, detail::Size heads, const TransformerOptions& options = {});

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x, const AttentionMasks& masks = {}) const {
    return detail::typed<Rank, K>(forward(detail::sequence_operand("TransformerEncoderLayer", x), masks, nullptr));
  }

  template <int Rank, Kind K>
  [[nodiscard]] auto step(const Tensor<Rank, K>& x, KeyValueCache& cache, const AttentionMasks& masks = {}) const {
    return detail::typed<Rank, K>(forward(detail::sequence_operand("TransformerEncoderLayer", x), masks, &cache));
  }

  MultiheadAttention self_attn;
  Linear linear1;
  Linear linear2;
  LayerNorm norm1;
  LayerNorm norm2;
  /// For the activations, and for the result of each branch.
  Dropout dropout;

 private:
  AnyTensor forward(const AnyTensor& x, const AttentionMasks& masks, KeyValueCache* cache) const;

  TransformerOptions options_;
  KILN_MODULE(self_attn, linear1, linear2, norm1, norm2, dropout)
};

/// The masks of a decoder: for the attention to its own tokens, and for that to the encoder's output.
struct DecoderMasks {
  detail::NamedOnly named = {};
  AttentionMasks target = {};
  AttentionMasks memory = {};
};

/// What one decoder layer keeps between steps. A copy is independent.
struct DecoderCache {
  KeyValueCache target = {};
  KeyValueCache memory = {};
};

/// An encoder layer with a third branch in the middle, which attends to the encoder's output, the `memory`.
class TransformerDecoderLayer {
 public:
  TransformerDecoderLayer(detail::Size features, detail::Size heads, const TransformerOptions& options = {});

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x, const AnyTensor& memory,
                                const DecoderMasks& masks = {}) const {
    return detail::typed<Rank, K>(
        forward(detail::sequence_operand("TransformerDecoderLayer", x), memory, masks, nullptr));
  }

  /// Projects the memory once, for all the steps. The caches are copies of `empty`, which gives their type.
  [[nodiscard]] DecoderCache start(const AnyTensor& memory, const KeyValueCache& empty = {}) const;

  template <int Rank, Kind K>
  [[nodiscard]] auto step(const Tensor<Rank, K>& x, DecoderCache& cache, const DecoderMasks& masks = {}) const {
    return detail::typed<Rank, K>(forward(detail::sequence_operand("TransformerDecoderLayer", x), {}, masks, &cache));
  }

  MultiheadAttention self_attn;
  MultiheadAttention multihead_attn;
  Linear linear1;
  Linear linear2;
  LayerNorm norm1;
  LayerNorm norm2;
  LayerNorm norm3;
  /// For the activations, and for the result of each branch.
  Dropout dropout;

 private:
  AnyTensor forward(const AnyTensor& x, const AnyTensor& memory, const DecoderMasks& masks, DecoderCache* cache) const;

  TransformerOptions options_;
  KILN_MODULE(self_attn, multihead_attn, linear1, linear2, norm1, norm2, norm3, dropout)
};

/// `count` encoder layers, each with initial weights of its own, and then a norm if one is given.
class TransformerEncoder {
 public:
  TransformerEncoder(detail::Size features, detail::Size heads, detail::Size count,
                     const TransformerOptions& options = {}, std::optional<LayerNorm> last_norm = {});

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x, const AttentionMasks& masks = {}) const {
    return detail::typed<Rank, K>(forward(detail::sequence_operand("TransformerEncoder", x), masks, nullptr));
  }

  /// Throws `ValueError` unless there is one cache for each layer.
  template <int Rank, Kind K>
  [[nodiscard]] auto step(const Tensor<Rank, K>& x, std::vector<KeyValueCache>& caches,
                          const AttentionMasks& masks = {}) const {
    return detail::typed<Rank, K>(forward(detail::sequence_operand("TransformerEncoder", x), masks, &caches));
  }

  std::vector<TransformerEncoderLayer> layers;
  std::optional<LayerNorm> norm;

 private:
  AnyTensor forward(const AnyTensor& x, const AttentionMasks& masks, std::vector<KeyValueCache>* caches) const;

  KILN_MODULE(layers, norm)
};

/// The same of decoder layers.
class TransformerDecoder {
 public:
  TransformerDecoder(detail::Size features, detail::Size heads, detail::Size count,
                     const TransformerOptions& options = {}, std::optional<LayerNorm> last_norm = {});

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x, const AnyTensor& memory,
                                const DecoderMasks& masks = {}) const {
    return detail::typed<Rank, K>(forward(detail::sequence_operand("TransformerDecoder", x), memory, masks, nullptr));
  }

  /// The `start` of each layer.
  [[nodiscard]] std::vector<DecoderCache> start(const AnyTensor& memory, const KeyValueCache& empty = {}) const;

  template <int Rank, Kind K>
  [[nodiscard]] auto step(const Tensor<Rank, K>& x, std::vector<DecoderCache>& caches,
                          const DecoderMasks& masks = {}) const {
    return detail::typed<Rank, K>(forward(detail::sequence_operand("TransformerDecoder", x), {}, masks, &caches));
  }

  std::vector<TransformerDecoderLayer> layers;
  std::optional<LayerNorm> norm;

 private:
  AnyTensor forward(const AnyTensor& x, const AnyTensor& memory, const DecoderMasks& masks,
                    std::vector<DecoderCache>* caches) const;

  KILN_MODULE(layers, norm)
};

/// The masks of the encoder, and those of the decoder. The source's padding belongs in both `source` and `memory`.
struct TransformerMasks {
  detail::NamedOnly named = {};
  AttentionMasks source = {};
  AttentionMasks target = {};
  AttentionMasks memory = {};
};

/// An encoder and a decoder, each with a last norm. All their matrices start as `init::xavier_uniform`.
class Transformer {
 public:
  Transformer(detail::Size features, detail::Size heads, detail::Size encoder_layers, detail::Size decoder_layers,
              const TransformerOptions& options = {});

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const AnyTensor& source, const Tensor<Rank, K>& target,
                                const TransformerMasks& masks = {}) const {
    return decoder(target, encoder(source, masks.source), {.target = masks.target, .memory = masks.memory});
  }

  TransformerEncoder encoder;
  TransformerDecoder decoder;
  KILN_MODULE(encoder, decoder)
};

}  // namespace kiln::nn
