// all-MiniLM-L6-v2: a small BERT whose mean output is a vector for the meaning of a text.
#pragma once

#include <kiln/kiln.h>
#include <kiln/nn.h>

#include <cstdint>
#include <string>
#include <vector>

#include "models/config.h"

namespace models {

class MiniLm {
 public:
  /// Reads config.json and model.safetensors, as transformers saves them.
  explicit MiniLm(const std::string& folder);

  /// From tokens, [batch, length], to [batch, length, width]. `mask` is false for padding; leave it out if there is
  /// none.
  kiln::Tensor<3> hidden_states(const kiln::Tensor<2, kiln::Int>& tokens,
                                const kiln::Tensor<2, kiln::Bool>& mask = {}) const;

  /// A unit vector for each text: [texts, width]. Texts may be of any number, and of different lengths.
  kiln::Tensor<2> embed(const std::vector<std::vector<std::int64_t>>& texts) const;

 private:
  struct Block {
    std::int64_t width;
    std::int64_t mlp_width;
    kiln::nn::NormOptions norm;
    kiln::nn::Linear query{width, width}, key{width, width}, value{width, width}, attention_output{width, width};
    kiln::nn::Linear mlp_input{width, mlp_width}, mlp_output{mlp_width, width};
    kiln::nn::LayerNorm attention_norm{width, norm}, mlp_norm{width, norm};
    KILN_MODULE(query, key, value, attention_output, attention_norm, mlp_input, mlp_output, mlp_norm)
  };

  MiniLm(const std::string& folder, const Config& config);

  std::int64_t heads_;
  std::int64_t width_;
  kiln::nn::Embedding word_embeddings_, position_embeddings_, token_type_embeddings_;
  kiln::nn::LayerNorm norm_;
  std::vector<Block> blocks_;
  KILN_MODULE(word_embeddings_, position_embeddings_, token_type_embeddings_, norm_, blocks_)
};

}  // namespace models
