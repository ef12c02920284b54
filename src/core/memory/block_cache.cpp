#include "core/memory/block_cache.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "core/counters.h"
#include "core/memory/allocator.h"
#include "core/memory/poison.h"
#include "platform/fork.h"
#include "platform/linux/control_group.h"

namespace kiln::detail {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;
constexpr std::size_t largest_request = std::size_t{1} << 56;

/// Eight sizes to each doubling: a request wastes at most an eighth, and nearby sizes share blocks.
std::size_t rounded_up(std::size_t bytes) {
  const std::size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

/// Null if the system refuses.
void* system_allocate(std::size_t bytes) {
  if (bytes < huge_page) return std::aligned_alloc(allocation_alignment, bytes);
  // Only aligned ranges get huge pages, so map one more and trim both ends.
  void* mapped = mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::size_t lead = (huge_page - reinterpret_cast<std::uintptr_t>(mapped) % huge_page) % huge_page;
  std::byte* memory = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(memory + bytes, huge_page - lead);
#ifdef MADV_HUGEPAGE
  madvise(memory, bytes, MADV_HUGEPAGE);
#endif
  return memory;
}

void system_free(void* memory, std::size_t bytes) {
  unpoison(memory, bytes);
  if (bytes < huge_page) {
    std::free(memory);
  } else {
    munmap(memory, bytes);
  }
}

/// Addresses do not run out where a control group's memory does, so only this limit keeps the cache from filling one.
std::size_t default_cache_limit() {
  const std::int64_t machine = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return static_cast<std::size_t>(std::min(machine, ControlGroups().memory_bytes()) / 8);
}

class BlockCache {
 public:
  /// Never destroyed, for static tensors may outlive it.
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
      system_free(memory, bytes);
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

  /// The most recently freed block of this size, which is the likeliest to be in a CPU cache.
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
    system_free(entry.memory, entry.bytes);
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

void set_cache_limit(std::size_t bytes) { BlockCache::instance().set_limit(bytes); }

void empty_cache() {
  BlockCache::instance().empty();
#ifdef __GLIBC__
  malloc_trim(0);  // blocks under a huge page came from `malloc`, which would keep them too
#endif
}

}  // namespace kiln::detail
