// Llama (Touvron et al., 2023) and the models of its architecture, such as Llama 3 and SmolLM2.
#pragma once

#include <kiln/kiln.h>
#include <kiln/nn.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/cache.h"
#include "models/llama_checkpoint.h"
#include "models/projections.h"

namespace models {

struct LlamaOptions {
  /// Quantizes the matrices that are not quantized yet. One whose rows are not whole blocks gets q8_0.
  std::optional<kiln::Scheme> scheme = {};
  /// If false, 16-bit matrices become f32, which takes twice the memory and multiplies many rows a little faster.
  bool keep_dtypes = true;
  /// Joins the layers that read the same input, which generates faster. They then lose the names that adapters need.
  bool join = true;
};

/// A module with the names that transformers has.
class Llama {
 public:
  /// The matrices keep their types, and all else is f32. Every parameter is frozen.
  explicit Llama(const LlamaCheckpoint& checkpoint, const LlamaOptions& options = {});
  /// Reads a folder as transformers saves it, or a GGUF file.
  explicit Llama(const std::string& path, const LlamaOptions& options = {}) : Llama(open_llama(path), options) {}

  const LlamaSizes& sizes() const { return sizes_; }
  /// The most tokens that the model can see at once.
  std::int64_t context() const { return sizes_.context; }
  kiln::RopePairing rope_pairing() const { return rope_.pairing; }

  /// For training. It scores the token after each of [batch, tokens]: [batch, tokens, vocabulary].
  kiln::Tensor<3> operator()(const kiln::Tensor<2, kiln::Int>& tokens) const;

  /// An empty cache, which grows as it is used. It holds a `kiln::DType`, or `kiln::Scheme::q8_0()`.
  template <class Storage = kiln::DType>
  Cache new_cache(const Storage& storage = kiln::DType::f32) const {
    return {std::vector(layers_.size(), kiln::KeyValueCache(storage))};
  }

  /// Adds `tokens` to the cache, and scores the token after the last of them: [vocabulary].
  kiln::Tensor<1> next_logits(const kiln::Tensor<1, kiln::Int>& tokens, Cache& cache) const;
  /// Likewise after each of them: [tokens, vocabulary].
  kiln::Tensor<2> all_logits(const kiln::Tensor<1, kiln::Int>& tokens, Cache& cache) const;

  void visit_members(kiln::nn::Visitor& visitor);

 private:
  struct Layer {
    Layer(const LlamaSizes& sizes, double epsilon, bool joined_attention);
    void visit_members(kiln::nn::Visitor& visitor);

    kiln::nn::RMSNorm attention_norm;
    Projections attention_input;
    kiln::nn::Linear attention_output;
    kiln::nn::RMSNorm mlp_norm;
    Projections mlp_input;
    kiln::nn::Linear mlp_output;
  };

  /// The last layer's result for the last `wanted` tokens of each sequence. `cache` may be null.
  kiln::Tensor<3> run_layers(const kiln::Tensor<2, kiln::Int>& tokens, Cache* cache, std::int64_t wanted) const;

  LlamaSizes sizes_;
  kiln::RopeOptions rope_;
  kiln::nn::Embedding embedding_;
  std::vector<Layer> layers_;
  kiln::nn::RMSNorm norm_;
  kiln::nn::Linear head_;
};

}  // namespace models
