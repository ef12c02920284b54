// Llama (Touvron et al., 2023) and the models of its architecture, such as Llama 3 and SmolLM2.
#pragma once

#include <kiln/kiln.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "models/layers.h"
#include "models/llama_checkpoint.h"

namespace models {

struct LlamaOptions {
  /// Quantizes the matrices that are not quantized yet. One whose rows are not whole blocks gets q8_0.
  std::optional<kiln::Scheme> scheme = {};
};

class Llama {
 public:
  /// The weights keep their types, and all else is f32.
  explicit Llama(const LlamaCheckpoint& file, const LlamaOptions& options = {});
  /// Reads a folder as transformers saves it, or a GGUF file.
  explicit Llama(const std::string& path, const LlamaOptions& options = {}) : Llama(open_llama(path), options) {}

  /// The most tokens that the model can see at once.
  std::int64_t context() const { return sizes_.context; }
  std::int64_t vocabulary() const { return sizes_.vocabulary; }

  /// An empty cache, which grows as it is used. It holds a `kiln::DType`, or `kiln::Scheme::q8_0()`.
  template <class Storage = kiln::DType>
  Cache new_cache(const Storage& storage = kiln::DType::f32) const {
    return {std::vector(blocks_.size(), kiln::KeyValueCache(storage))};
  }

  /// Adds `tokens` to the cache, and scores the token after the last of them: [vocabulary].
  kiln::Tensor<1> next_logits(const kiln::Tensor<1, kiln::Int>& tokens, Cache& cache) const;
  /// Likewise after each of them: [tokens, vocabulary].
  kiln::Tensor<2> all_logits(const kiln::Tensor<1, kiln::Int>& tokens, Cache& cache) const;

 private:
  /// Linear layers that read the same input, with their outputs side by side.
  class Projection {
   public:
    /// A layer joins the one before it if their weights have the same type, since one product is faster than two.
    void add(const kiln::Tensor<2>& weight, const std::optional<kiln::Tensor<1>>& bias);
    kiln::Tensor<2> operator()(const kiln::Tensor<2>& x) const;

   private:
    std::vector<std::pair<kiln::Tensor<2>, std::optional<kiln::Tensor<1>>>> parts_;
  };

  struct Block {
    kiln::Tensor<1> attention_norm;
    Projection attention_input;  // queries, keys and values
    Projection attention_output;
    kiln::Tensor<1> mlp_norm;
    Projection mlp_input;  // gate and up
    Projection mlp_output;
  };

  /// The last block's result for the last `wanted` tokens.
  kiln::Tensor<2> run_blocks(const kiln::Tensor<1, kiln::Int>& tokens, Cache& cache, std::int64_t wanted) const;
  kiln::Tensor<2> norm(const kiln::Tensor<2>& x, const kiln::Tensor<1>& weight) const;

  LlamaSizes sizes_;
  double epsilon_ = 0;
  kiln::RopeOptions rope_;
  kiln::Tensor<2> embedding_;
  std::vector<Block> blocks_;
  kiln::Tensor<1> final_norm_;
  Projection output_;
};

}  // namespace models
