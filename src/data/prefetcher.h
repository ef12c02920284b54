// Threads that load the batches of an epoch ahead of the loop.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "data/epoch.h"

namespace kiln::detail {

/// A batch, or what loading it has thrown.
struct LoadedBatch {
  AnyBatch batch = {};
  std::exception_ptr error = {};
};

/// `epoch.load`, with any exception in the result.
LoadedBatch try_to_load(const Epoch& epoch, std::int64_t batch, const std::atomic<bool>& is_cancelled) noexcept;

class Prefetcher {
 public:
  /// Starts on the batches from `first` up to `end`. It has fewer workers, or none, if the system refuses threads.
  Prefetcher(const Epoch& epoch, std::int64_t first, std::int64_t end, int workers, int prefetch);
  /// Waits only for the items that are being loaded.
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  bool has_workers() const { return !workers_.empty(); }

  /// Waits for the next batch in order, and frees its slot for a later one.
  LoadedBatch take();

 private:
  void work();
  std::optional<LoadedBatch>& slot(std::int64_t batch);

  const Epoch& epoch_;
  std::int64_t end_;
  std::atomic<bool> is_cancelled_ = false;
  std::vector<std::thread> workers_;

  /// Guards all that follows.
  std::mutex mutex_;
  std::condition_variable slot_freed_;
  std::condition_variable slot_filled_;
  std::int64_t next_to_take_;
  std::int64_t next_to_load_;
  /// A ring with a slot for each batch that may be ahead of the loop.
  std::vector<std::optional<LoadedBatch>> slots_;
};

}  // namespace kiln::detail
