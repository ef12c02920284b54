#include "kiln/nn/embedding.h"

#include "core/fail.h"
#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "nn/layers/weights.h"

namespace kiln::nn {

Embedding::Embedding(detail::Size rows, detail::Size features, const EmbeddingOptions& options)
    : weight(detail::constant_leaf("Embedding", {rows, features}, 0).as<2>()), options_(options) {
  init::normal(weight, 0, 1);
  if (!options.padding_index) return;
  const std::int64_t count = rows;
  const std::int64_t index = *options.padding_index;
  if (index < -count || index >= count)
    detail::fail<IndexError>("Embedding: the padding index {} is out of range for {} rows", index, count);
  // A write to one row would draw all the others.
  const NoGrad writing;
  const Tensor<2, Bool> is_padding = (arange(count).unsqueeze(1) == (index + count) % count).eval();
  weight.assign(where(is_padding, 0, weight));
}

}  // namespace kiln::nn
