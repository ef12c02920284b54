// Whisper (Radford et al., 2022): a transformer that encodes a spectrogram, and scores each next token of its text.
#pragma once

#include <kiln/kiln.h>
#include <kiln/nn.h>

#include <cstdint>
#include <string>
#include <vector>

#include "models/cache.h"
#include "models/config.h"

namespace models {

class Whisper {
 public:
  /// The keys and values that each layer of the decoder attends to.
  struct State {
    Cache audio;
    Cache text;
  };

  /// Reads config.json and model.safetensors, as transformers saves them.
  explicit Whisper(const std::string& folder);

  /// The shape of the spectrogram that the encoder takes.
  std::int64_t bands() const { return encoder_.conv1.weight.dim(1); }
  std::int64_t frames() const { return encoder_.embed_positions.weight.dim(0) * frames_per_position; }
  /// The most tokens that the decoder can see at once.
  std::int64_t context() const { return decoder_.embed_positions.weight.dim(0); }
  std::int64_t vocabulary() const { return decoder_.embed_tokens.weight.dim(0); }

  /// Runs the encoder on [bands, frames], and projects its result once for all the tokens to come.
  State encode(const kiln::Tensor<2>& spectrogram) const;
  /// Adds `tokens` to the state, and scores the token after each of them: [tokens, vocabulary].
  kiln::Tensor<2> decode(const kiln::Tensor<1, kiln::Int>& tokens, State& state) const;

  /// The stride of the encoder, which is also the step between two timestamps.
  static constexpr std::int64_t frames_per_position = 2;

 private:
  struct Sizes {
    std::int64_t width, heads, mlp_width;
  };

  struct Attention {
    /// Adds the keys and values of `x`, which is [length, width], to the cache.
    void append_to(kiln::KeyValueCache& cache, const kiln::Tensor<2>& x) const;
    kiln::Tensor<2> attend_to(const kiln::KeyValueCache& cache, const kiln::Tensor<2>& x, bool causal = false) const;

    std::int64_t width, heads;
    kiln::nn::Linear q_proj{width, width}, k_proj{width, width, {.bias = false}}, v_proj{width, width};
    kiln::nn::Linear out_proj{width, width};
    KILN_MODULE(q_proj, k_proj, v_proj, out_proj)
  };

  struct EncoderLayer {
    Sizes sizes;
    kiln::nn::LayerNorm self_attn_layer_norm{sizes.width}, final_layer_norm{sizes.width};
    Attention self_attn{sizes.width, sizes.heads};
    kiln::nn::Linear fc1{sizes.width, sizes.mlp_width}, fc2{sizes.mlp_width, sizes.width};
    KILN_MODULE(self_attn_layer_norm, self_attn, final_layer_norm, fc1, fc2)
  };

  struct DecoderLayer {
    Sizes sizes;
    kiln::nn::LayerNorm self_attn_layer_norm{sizes.width}, encoder_attn_layer_norm{sizes.width};
    kiln::nn::LayerNorm final_layer_norm{sizes.width};
    Attention self_attn{sizes.width, sizes.heads}, encoder_attn{sizes.width, sizes.heads};
    kiln::nn::Linear fc1{sizes.width, sizes.mlp_width}, fc2{sizes.mlp_width, sizes.width};
    KILN_MODULE(self_attn_layer_norm, self_attn, encoder_attn_layer_norm, encoder_attn, final_layer_norm, fc1, fc2)
  };

  struct Encoder {
    kiln::nn::Conv1d conv1, conv2;
    kiln::nn::Embedding embed_positions;
    kiln::nn::LayerNorm layer_norm;
    std::vector<EncoderLayer> layers = {};
    KILN_MODULE(conv1, conv2, embed_positions, layers, layer_norm)
  };

  struct Decoder {
    /// The token embedding is also the output layer.
    kiln::nn::Embedding embed_tokens, embed_positions;
    kiln::nn::LayerNorm layer_norm;
    std::vector<DecoderLayer> layers = {};
    KILN_MODULE(embed_tokens, embed_positions, layers, layer_norm)
  };

  Whisper(const std::string& folder, const Config& config);

  std::int64_t width_;
  Encoder encoder_;
  Decoder decoder_;
  KILN_MODULE(encoder_, decoder_)
};

}  // namespace models
