// The order of one epoch, and the loading of any of its batches on any thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/context.h"
#include "data/sampler.h"
#include "kiln/buffer.h"
#include "kiln/data/batches.h"

namespace kiln::detail {

/// A seed for the stream that `number` names among those of `parent`.
std::uint64_t derived_seed(std::uint64_t parent, std::uint64_t number);

/// A batch depends only on the key and on its number, so neither on its thread nor on the batches before it.
class Epoch {
 public:
  /// Keeps the modes of the calling thread.
  Epoch(std::shared_ptr<const BatchSource> source, const Sampler& sampler, std::uint64_t key);

  /// Gives up between two items once `is_cancelled` is set, and then returns null.
  AnyBatch load(std::int64_t batch, const std::atomic<bool>& is_cancelled) const;

 private:
  class Items;

  std::int64_t index_of(std::int64_t entry) const;
  void list_rows();

  std::shared_ptr<const BatchSource> source_;
  Sampler sampler_;
  std::uint64_t key_;
  Context context_ = current_context;
  /// Whether `order_` is one of this rank's own entries, and not of all items.
  bool shuffles_own_;
  /// The index of the item at each place, or the entry that stands in for each entry. Without shuffling there is none.
  std::optional<Buffer<const std::int64_t>> order_;
  /// The indices of all of this rank's entries, once on each device that the source has tensors on.
  std::vector<AnyTensor> rows_;
};

}  // namespace kiln::detail
