#include "core/storage/block.h"

#include <atomic>
#include <mutex>

#include "platform/fork.h"

namespace kiln::detail {
namespace {

/// Reviewing a block takes about as long as filling this many bytes.
constexpr std::int64_t slack_per_block = 2048;

constinit ForkSafeMutex watch_mutex;
constinit Block* first_watched = nullptr;
constinit std::atomic<std::int64_t> watched_count{0};
constinit std::atomic<std::int64_t> abandoned_bytes{0};

void count_watched(std::int64_t change) {
  watched_count.store(watched_count.load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
}

}  // namespace

Ref<const Work> Block::pending_work() {
  if (ready()) return nullptr;
  const SpinLock lock(work_lock_);
  return state_.load(std::memory_order_relaxed) == State::pending ? work_ : nullptr;
}

void Block::evaluate() {
  const ForkDelay delay(device_ == Device::cpu());
  while (!claim()) {
    state_.wait(State::running, std::memory_order_acquire);
    if (ready()) return;
  }
  try {
    complete(work_->run());
  } catch (...) {
    abandon();
    throw;
  }
}

void Block::complete(Memory memory) {
  memory_ = std::move(memory);
  work_ = nullptr;
  WatchList::remove(*this);
  if (storages() == 0) WatchList::note_abandoned(bytes_);
  publish(State::ready);
}

// This takes the lock, so that no thread takes a new reference to work that is running.
bool Block::claim() {
  const SpinLock lock(work_lock_);
  const State state = state_.load(std::memory_order_acquire);
  const std::uint8_t generation = process_generation.load(std::memory_order_relaxed);
  // A child of `fork` starts a GPU's work again, and so learns that it cannot use the device.
  if (state == State::ready || (state == State::running && claimed_in_ == generation)) return false;
  claimed_in_ = generation;
  state_.store(State::running, std::memory_order_relaxed);
  return true;
}

void Block::leave_storage_slow() {
  if (storages_.fetch_sub(1, std::memory_order_acq_rel) > 1) return;
  WatchList::remove(*this);
  if (ready() && !shared()) WatchList::note_abandoned(bytes_);
}

void Block::publish(State state) {
  state_.store(state);
  state_.notify_all();
}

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
