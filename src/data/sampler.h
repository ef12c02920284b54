// Which places of an epoch's order go into which batch of a rank.
#pragma once

#include <cstdint>

#include "kiln/data/options.h"

namespace kiln::detail {

/// Entry `i` of a rank is place `rank + i * count` of the order. So the ranks' batches of one step together are the
/// batch that one process would get, with `count` times the size.
class Sampler {
 public:
  /// Throws `ValueError` for sizes that are out of range, or leave a rank with an empty batch. All ranks throw alike.
  Sampler(const data::BatchOptions& options, std::int64_t item_count);

  std::int64_t item_count() const { return item_count_; }
  std::int64_t batch_count() const { return batch_count_; }
  std::int64_t entry_count() const { return entry_count_; }
  /// The number of places that are this rank's turn, before any is dropped or repeated.
  std::int64_t own_count() const { return own_count_; }

  /// Batch `b` has the entries from `first_entry(b)` up to `first_entry(b + 1)`.
  std::int64_t first_entry(std::int64_t batch) const;
  std::int64_t place(std::int64_t entry) const;

 private:
  data::Shard shard_;
  std::int64_t batch_size_;
  std::int64_t item_count_;
  std::int64_t own_count_ = 0;
  std::int64_t entry_count_ = 0;
  std::int64_t batch_count_ = 0;
};

}  // namespace kiln::detail
