#include "data/prefetcher.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/parallel/thread_count.h"
#include "platform/threads.h"

namespace kiln::detail {

LoadedBatch try_to_load(const Epoch& epoch, std::int64_t batch, const std::atomic<bool>& is_cancelled) noexcept {
  try {
    return {.batch = epoch.load(batch, is_cancelled)};
  } catch (...) {
    return {.error = std::current_exception()};
  }
}

Prefetcher::Prefetcher(const Epoch& epoch, std::int64_t first, std::int64_t end, int workers, int prefetch)
    : epoch_(epoch),
      end_(end),
      next_to_take_(first),
      next_to_load_(first),
      slots_(static_cast<std::size_t>(std::min(std::int64_t{workers} * prefetch, end - first))) {
  try {
    while (std::ssize(workers_) < std::min<std::int64_t>(workers, end - first)) {
      workers_.emplace_back([this] { work(); });
    }
  } catch (const std::exception&) {
    return;  // The batches are the same with fewer.
  }
}

Prefetcher::~Prefetcher() {
  {
    const std::lock_guard lock(mutex_);
    is_cancelled_ = true;
  }
  slot_freed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

LoadedBatch Prefetcher::take() {
  std::unique_lock lock(mutex_);
  std::optional<LoadedBatch>& next = slot(next_to_take_);
  while (!next) slot_filled_.wait(lock);
  LoadedBatch loaded = std::move(*next);
  next.reset();
  ++next_to_take_;
  lock.unlock();
  slot_freed_.notify_one();
  return loaded;
}

void Prefetcher::work() {
  // While the loop's thread blocks Ctrl-C, as `save` does for a moment, the signal must not go to a worker.
  block_termination_signals();
  // Whoever has the thread pool keeps it from all others, and the loop's kernels need it more.
  cpu::keep_kernels_on_this_thread();
  std::unique_lock lock(mutex_);
  while (!is_cancelled_ && next_to_load_ < end_) {
    if (next_to_load_ - next_to_take_ == std::ssize(slots_)) {
      slot_freed_.wait(lock);
      continue;
    }
    const std::int64_t batch = next_to_load_++;
    lock.unlock();
    LoadedBatch loaded = try_to_load(epoch_, batch, is_cancelled_);
    lock.lock();
    slot(batch) = std::move(loaded);
    if (batch == next_to_take_) slot_filled_.notify_one();
  }
}

std::optional<LoadedBatch>& Prefetcher::slot(std::int64_t batch) {
  return slots_[static_cast<std::size_t>(batch) % slots_.size()];
}

}  // namespace kiln::detail
