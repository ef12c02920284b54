// all-MiniLM-L6-v2: a small BERT whose mean output is a vector for the meaning of a text.
#pragma once

#include <kiln/kiln.h>

#include <cstdint>
#include <string>
#include <vector>

#include "models/layers.h"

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
    Linear attention_input;  // queries, keys and values together
    Linear attention_output;
    LayerNorm attention_norm;
    Linear mlp_input;
    Linear mlp_output;
    LayerNorm mlp_norm;
  };

  std::int64_t heads_ = 0;
  kiln::Tensor<2> token_embedding_;
  kiln::Tensor<2> position_embedding_;
  LayerNorm embedding_norm_;
  std::vector<Block> blocks_;
};

}  // namespace models
