// Small modules for the tests.
#pragma once

#include <string>
#include <vector>

#include "kiln/kiln.h"
#include "kiln/nn.h"

namespace kiln::test {

using Names = std::vector<std::string>;

inline Names names_of(const NamedTensors& tensors) {
  Names names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  return names;
}

struct NormedBlock {
  nn::Linear dense{32, 32};
  nn::BatchNorm1d norm{32};
  nn::Dropout dropout{0.5};
  KILN_MODULE(dense, norm, dropout)

  Tensor<2> operator()(const Tensor<2>& x) const { return dropout(norm(dense(x))); }
};

/// Its output layer is its embedding.
struct TiedNetwork {
  TiedNetwork() { head.weight = embedding.weight; }

  nn::Embedding embedding{10, 32};
  NormedBlock block;
  nn::Linear head{32, 10};
  KILN_MODULE(embedding, block, head)

  Tensor<2> operator()(const Tensor<1, Int>& tokens) const { return head(block(embedding(tokens))); }

  bool is_tied() const { return detail::Access::view(head.weight) == detail::Access::view(embedding.weight); }
};

}  // namespace kiln::test
