// Data whose items are their own indices, so that batches tell which items they hold.
#pragma once

#include <cstdint>
#include <vector>

#include "kiln/data.h"

namespace kiln::test {

using IndexList = std::vector<std::int64_t>;
using IndexBatches = std::vector<IndexList>;

inline auto index_dataset(std::int64_t count) {
  return data::FunctionDataset(count, [](std::int64_t index) { return index; });
}

/// The batches of one loop.
inline IndexBatches indices_in(const data::Batches<Tensor<1, Int>>& batches) {
  IndexBatches all;
  for (const Tensor<1, Int>& batch : batches) all.push_back(batch.to_vector<std::int64_t>());
  return all;
}

inline IndexBatches index_batches(const data::BatchOptions& options, std::int64_t count) {
  return indices_in(data::batches(options, index_dataset(count)));
}

inline IndexList in_one_list(const IndexBatches& batches) {
  IndexList all;
  for (const IndexList& batch : batches) all.insert(all.end(), batch.begin(), batch.end());
  return all;
}

}  // namespace kiln::test
