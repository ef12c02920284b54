#include "data/sampler.h"

#include <algorithm>

#include "core/fail.h"

namespace kiln::detail {

Sampler::Sampler(const data::BatchOptions& options, std::int64_t item_count)
    : shard_(options.shard), batch_size_(options.size), item_count_(item_count) {
  if (batch_size_ < 1) fail<ValueError>("batches: the size {} is not positive", batch_size_);
  if (item_count < 0) fail<ValueError>("batches: the data set's size {} is negative", item_count);
  if (shard_.rank < 0 || shard_.rank >= shard_.count) {
    fail<ValueError>("batches: shard {} of {}: a rank is at least 0 and below the count", shard_.rank, shard_.count);
  }
  const std::int64_t fewest = item_count / shard_.count;
  const std::int64_t remainder = item_count % shard_.count;
  own_count_ = shard_.rank < remainder ? fewest + 1 : fewest;
  if (options.drop_last) {
    batch_count_ = fewest / batch_size_;
    entry_count_ = batch_count_ * batch_size_;
    return;
  }
  const std::int64_t most = remainder > 0 ? fewest + 1 : fewest;
  batch_count_ = most == 0 ? 0 : (most - 1) / batch_size_ + 1;
  entry_count_ = shard_.repeat ? most : own_count_;
  if (!shard_.repeat && fewest < batch_count_) {
    fail<ValueError>(
        "batches: {} items in batches of {} leave some of {} ranks with an empty batch; set drop_last or shard.repeat",
        item_count, batch_size_, shard_.count);
  }
}

std::int64_t Sampler::first_entry(std::int64_t batch) const {
  if (batch == batch_count_) return entry_count_;
  // Where the last batch would be empty, it takes the last entry of the one before.
  return std::min(batch * batch_size_, entry_count_ - 1);
}

std::int64_t Sampler::place(std::int64_t entry) const {
  const std::int64_t unwrapped = shard_.rank + entry * shard_.count;
  return unwrapped < item_count_ ? unwrapped : unwrapped % item_count_;
}

}  // namespace kiln::detail
