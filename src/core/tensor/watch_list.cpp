#include "core/tensor/watch_list.h"

#include <atomic>
#include <mutex>

#include "platform/fork.h"

namespace kiln::detail {
namespace {

/// No pending result on the CPU is smaller.
constexpr std::int64_t slack_per_block = 2048;

constinit ForkSafeMutex watch_mutex;
constinit Block* first_watched = nullptr;
constinit std::atomic<std::int64_t> watched_count{0};
constinit std::atomic<std::int64_t> abandoned_bytes{0};

void count_watched(std::int64_t change) {
  watched_count.store(watched_count.load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
}

}  // namespace

void WatchList::add(Block& block) {
  const std::lock_guard lock(watch_mutex);
  block.next_watched_ = first_watched;
  if (first_watched != nullptr) first_watched->previous_watched_ = &block;
  first_watched = &block;
  count_watched(1);
  block.is_watched_.store(true, std::memory_order_release);
}

void WatchList::remove(Block& block) {
  if (!block.is_watched_.load(std::memory_order_acquire)) return;
  const std::lock_guard lock(watch_mutex);
  if (!block.is_watched_.load(std::memory_order_relaxed)) return;
  (block.previous_watched_ != nullptr ? block.previous_watched_->next_watched_ : first_watched) = block.next_watched_;
  if (block.next_watched_ != nullptr) block.next_watched_->previous_watched_ = block.previous_watched_;
  count_watched(-1);
  block.is_watched_.store(false, std::memory_order_release);
}

void WatchList::note_abandoned(std::int64_t bytes) {
  if (watched_count.load(std::memory_order_relaxed) > 0) abandoned_bytes.fetch_add(bytes, std::memory_order_relaxed);
}

PoolVector<Ref<Block>> WatchList::due_after(std::int64_t bytes) {
  const std::int64_t count = watched_count.load(std::memory_order_relaxed);
  if (abandoned_bytes.load(std::memory_order_relaxed) <= bytes + count * slack_per_block) return {};
  PoolVector<Ref<Block>> blocks;
  blocks.reserve(static_cast<std::size_t>(count));
  const std::lock_guard lock(watch_mutex);
  abandoned_bytes.store(0, std::memory_order_relaxed);
  for (Block* block = first_watched; block != nullptr && std::ssize(blocks) < count; block = block->next_watched_) {
    blocks.emplace_back(block);
  }
  return blocks;
}

}  // namespace kiln::detail
