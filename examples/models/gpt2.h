// GPT-2 (Radford et al., 2019): a transformer that scores each possible next token.
#pragma once

#include <kiln/kiln.h>
#include <kiln/nn.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/cache.h"
#include "models/config.h"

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

  /// Writes the weights in this class's own layout, so that reading them back converts nothing.
  void save(const std::string& path) const { kiln::save(path, kiln::nn::state_dict(*this)); }

  /// The most tokens that the model can see at once.
  std::int64_t context() const { return wpe_.weight.dim(0); }
  std::int64_t vocabulary() const { return wte_.table.dim(0); }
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
    void quantize(const kiln::Scheme& scheme);

    kiln::Tensor<2> table;
    kiln::nn::Buffer<1> mean{kiln::zeros({table.dim(1)}), {.required = false}};
    kiln::nn::Buffer<1> deviation{kiln::ones({table.dim(1)}), {.required = false}};
    KILN_MODULE(table, mean, deviation)
  };

  struct Projections {
    kiln::nn::Linear c_attn;  // queries, keys and values together
    kiln::nn::Linear c_proj;
    KILN_MODULE(c_attn, c_proj)
  };

  struct Mlp {
    kiln::nn::Linear c_fc, c_proj;
    KILN_MODULE(c_fc, c_proj)
  };

  struct Block {
    std::int64_t width;
    kiln::nn::NormOptions norm;
    kiln::nn::LayerNorm ln_1{width, norm}, ln_2{width, norm};
    Projections attn = {{width, 3 * width}, {width, width}};
    Mlp mlp = {{width, 4 * width}, {4 * width, width}};
    KILN_MODULE(ln_1, attn, ln_2, mlp)
  };

  Gpt2(const std::string& folder, const Config& config, const Gpt2Options& options);

  /// The logits after the last `wanted` tokens.
  kiln::Tensor<2> logits(const kiln::Tensor<1, kiln::Int>& tokens, Cache& cache, std::int64_t wanted) const;

  std::int64_t heads_;
  std::int64_t width_;
  Embedding wte_;
  kiln::nn::Embedding wpe_;
  std::vector<Block> h_;
  kiln::nn::LayerNorm ln_f_;
  bool was_quantized_blindly_ = false;
  KILN_MODULE(wte_, wpe_, h_, ln_f_)
};

}  // namespace models
