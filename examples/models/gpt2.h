// GPT-2 (Radford et al., 2019): a transformer that scores each possible next token.
#pragma once

#include <kiln/kiln.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/layers.h"

namespace models {

struct Gpt2Options {
  /// A file to read in place of the folder's model.safetensors, such as one that `Gpt2::save` wrote.
  std::string weights = {};
  /// Quantizes the matrices of the layers and the token embedding, which is also the output layer.
  std::optional<kiln::Scheme> scheme = {};
};

class Gpt2 {
 public:
  /// Reads config.json and model.safetensors, as transformers saves them.
  explicit Gpt2(const std::string& folder, const Gpt2Options& options = {});

  /// Writes the weights in this class's own layout, so that reading them back only maps the file.
  void save(const std::string& path) const;

  /// The most tokens that the model can see at once.
  std::int64_t context() const { return position_embedding_.dim(0); }
  std::int64_t vocabulary() const { return token_embedding_.table.dim(0); }
  /// Whether the file was quantized by a tool that does not know the model: its embedding as it stood, or its matrices
  /// along the wrong axis for `linear`, so that they had to be dequantized.
  bool was_quantized_blindly() const { return was_quantized_blindly_; }

  /// An empty cache, which need not grow for the first `capacity` tokens.
  Cache new_cache(std::int64_t capacity) const;

  /// Adds `tokens` to the cache, and scores the token after the last of them: [vocabulary].
  kiln::Tensor<1> next_logits(const kiln::Tensor<1, kiln::Int>& tokens, Cache& cache) const;
  /// Likewise after each of them: [tokens, vocabulary].
  kiln::Tensor<2> all_logits(const kiln::Tensor<1, kiln::Int>& tokens, Cache& cache) const;

 private:
  /// The token embedding, which is `table * deviation + mean` and also the output layer. Quantizing it as it stands
  /// would spoil the logits: a few of its columns hardly vary, and meet activations hundreds of times the usual size,
  /// which magnify the rounding. So a table that is quantized gets columns of mean 0 and deviation 1 first.
  struct Embedding {
    kiln::Tensor<2> table;
    kiln::Tensor<1> mean;
    kiln::Tensor<1> deviation;
  };

  struct Block {
    LayerNorm attention_norm;
    Linear attention_input;  // queries, keys and values together
    Linear attention_output;
    LayerNorm mlp_norm;
    Linear mlp_input;
    Linear mlp_output;
  };

  static Embedding read_embedding(const Weights& file, const kiln::Shape& shape, std::optional<kiln::Scheme> scheme);

  /// The logits after the last `wanted` tokens.
  kiln::Tensor<2> logits(const kiln::Tensor<1, kiln::Int>& tokens, Cache& cache, std::int64_t wanted) const;

  std::int64_t heads_ = 0;
  Embedding token_embedding_;
  kiln::Tensor<2> position_embedding_;
  std::vector<Block> blocks_;
  LayerNorm final_norm_;
  bool was_quantized_blindly_ = false;
};

}  // namespace models
