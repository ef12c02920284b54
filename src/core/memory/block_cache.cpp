#include "core/memory/block_cache.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <mutex>

#include "core/counters.h"
#include "core/memory/packing_cache.h"
#include "core/memory/poison.h"
#include "kiln/detail/pool.h"
#include "platform/fork.h"
#include "platform/system_memory.h"

namespace kiln::detail {
namespace {

constexpr std::size_t largest_request = std::size_t{1} << 56;

/// There are eight sizes between two powers of two, so a request wastes at most an eighth, and nearby sizes share
/// blocks.
std::size_t rounded_up(std::size_t bytes) {
  const std::size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

void release_to_system(void* memory, std::size_t bytes) {
  unpoison(memory, bytes);
  system_free(memory, bytes);
}

/// Allocations do not fail when a container reaches its limit, so only this limit keeps the cache from filling one.
std::size_t default_cache_limit() { return static_cast<std::size_t>(usable_memory_bytes() / 8); }

class BlockCache {
 public:
  /// The cache is never destroyed, since static tensors may outlive it.
  static BlockCache& instance() {
    static BlockCache* const cache = or_memory_error([] { return new BlockCache; });
    return *cache;
  }

  void* take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    void* memory = take_cached(bytes);
    if (memory == nullptr) memory = take_fresh(bytes);
    if (memory == nullptr) return nullptr;
    in_use_ += bytes;
    peak_in_use_ = std::max(peak_in_use_, in_use_);
    return memory;
  }

  void give(void* memory, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    in_use_ -= bytes;
    if (bytes > limit_) {
      release_to_system(memory, bytes);
      return;
    }
    while (cached_ + bytes > limit_ || count_ == entries_.size()) evict_oldest();
    entries_[count_++] = {memory, bytes};
    cached_ += bytes;
  }

  std::size_t cached() {
    const std::lock_guard lock(mutex_);
    return cached_;
  }

  std::size_t limit() {
    const std::lock_guard lock(mutex_);
    return limit_;
  }

  void set_limit(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    while (cached_ > limit_) evict_oldest();
  }

  void empty() {
    const std::lock_guard lock(mutex_);
    while (count_ > 0) evict_oldest();
  }

 private:
  struct Entry {
    void* memory;
    std::size_t bytes;
  };

  /// Takes the most recently freed block of this size, which is the likeliest to be in a CPU cache.
  void* take_cached(std::size_t bytes) {
    for (std::size_t i = count_; i-- > 0;) {
      if (entries_[i].bytes == bytes) return remove(i).memory;
    }
    return nullptr;
  }

  void* take_fresh(std::size_t bytes) {
    // Where sizes keep changing, old blocks go unused. Hold no more of them than the program has ever needed at once.
    constexpr std::size_t slack = std::size_t{32} << 20;
    while (count_ > 0 && cached_ > peak_in_use_ + slack) evict_oldest();
    count_system_allocation();
    if (void* memory = system_allocate(bytes)) return memory;
    while (count_ > 0) evict_oldest();
    return system_allocate(bytes);
  }

  Entry remove(std::size_t index) {
    const Entry entry = entries_[index];
    std::copy(entries_.data() + index + 1, entries_.data() + count_, entries_.data() + index);
    --count_;
    cached_ -= entry.bytes;
    return entry;
  }

  void evict_oldest() {
    const Entry entry = remove(0);
    release_to_system(entry.memory, entry.bytes);
  }

  ForkSafeMutex mutex_;
  std::array<Entry, 2048> entries_{};  // oldest first; of fixed size so that freeing never allocates
  std::size_t count_ = 0;
  std::size_t cached_ = 0;
  std::size_t in_use_ = 0;
  std::size_t peak_in_use_ = 0;
  std::size_t limit_ = default_cache_limit();
};

}  // namespace

void* allocate_large(std::size_t bytes) {
  void* memory = bytes <= largest_request ? BlockCache::instance().take(rounded_up(bytes)) : nullptr;
  if (memory == nullptr && bytes <= largest_request && packed_bytes() > 0) {
    empty_packing_cache();
    return allocate_large(bytes);
  }
  if (memory == nullptr) throw_no_memory(bytes);
  poison(memory, rounded_up(bytes));
  unpoison(memory, bytes);
  return memory;
}

void deallocate_large(void* memory, std::size_t bytes) noexcept {
  poison(memory, bytes);
  BlockCache::instance().give(memory, rounded_up(bytes));
}

std::size_t cached_bytes() { return BlockCache::instance().cached(); }

std::size_t cache_limit() { return BlockCache::instance().limit(); }

void set_cache_limit(std::size_t bytes) {
  BlockCache::instance().set_limit(bytes);
  trim_packing_cache(packing_limit());
}

std::size_t packing_limit() { return cache_limit() / 4; }

void empty_cache() {
  BlockCache::instance().empty();
  empty_packing_cache();
  trim_heap();  // The smaller blocks came from the heap, which would keep them too.
}

}  // namespace kiln::detail
