/// \file
/// The layer that looks up rows of a table.
#pragma once

#include "kiln/indexing.h"
#include "kiln/nn/module.h"

namespace kiln::nn {

/// `embedding(indices, weight)`: [...] gives [..., features]. The weight starts normal, with zeros in the padding row.
class Embedding {
 public:
  Embedding(detail::Size rows, detail::Size features, const EmbeddingOptions& options = {});

  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& indices) const {
    return kiln::embedding(indices, weight, options_);
  }

  /// [rows, features].
  Tensor<2> weight;

 private:
  EmbeddingOptions options_;
  KILN_MODULE(weight)
};

}  // namespace kiln::nn
