#include "core/memory/packing_cache.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <new>
#include <unordered_map>
#include <utility>

#include "core/counters.h"
#include "platform/fork.h"
#include "platform/system_memory.h"

namespace kiln::detail {
namespace {

/// A training step reads an activation up to three times in one way, as the input of queries, keys and values.
constexpr std::uint64_t first_kept_use = 4;

/// A block that is read in ever new ways, such as through a sliding window, forgets the oldest.
constexpr std::ptrdiff_t max_keys_per_block = 8;

class PackingCache {
 public:
  struct Lookup {
    std::shared_ptr<const std::byte> packed;
    bool should_pack = false;
  };

  Lookup use(const Packings* block, const PackingKey& key, std::size_t bytes, std::size_t limit) {
    const std::lock_guard lock(mutex_);
    Entry& entry = entry_for(block, key);
    entry.last_use = ++clock_;
    // Looking for room walks the whole cache, so it is tried ever more rarely.
    if (entry.packed || ++entry.uses < first_kept_use || !std::has_single_bit(entry.uses)) return {entry.packed};
    return {nullptr, shrink_to(limit - bytes, std::exchange(entry.last_attempt, clock_))};
  }

  void keep(const Packings* block, const PackingKey& key, std::shared_ptr<const std::byte> packed, std::size_t bytes,
            std::size_t limit) {
    const std::lock_guard lock(mutex_);
    Entry& entry = entry_for(block, key);
    if (entry.packed || kept_ + bytes > limit) return;
    entry.packed = std::move(packed);
    entry.bytes = bytes;
    kept_ += bytes;
  }

  void drop(const Packings* block) {
    const std::lock_guard lock(mutex_);
    auto [first, last] = entries_.equal_range(block);
    for (auto each = first; each != last; ++each) release(each->second);
    entries_.erase(first, last);
  }

  std::size_t kept() {
    const std::lock_guard lock(mutex_);
    return kept_;
  }

  void trim(std::size_t limit) {
    const std::lock_guard lock(mutex_);
    shrink_to(limit, clock_ + 1);
  }

  void empty() {
    const std::lock_guard lock(mutex_);
    entries_.clear();
    kept_ = 0;
  }

 private:
  struct Entry {
    PackingKey key;
    std::uint64_t last_use;
    std::uint64_t last_attempt = last_use;
    std::uint64_t uses = 0;
    std::shared_ptr<const std::byte> packed = nullptr;
    std::size_t bytes = 0;
  };

  Entry& entry_for(const Packings* block, const PackingKey& key) {
    auto [first, last] = entries_.equal_range(block);
    const auto found = std::find_if(first, last, [&](const auto& each) { return each.second.key == key; });
    if (found != last) return found->second;
    if (std::distance(first, last) == max_keys_per_block) {
      const auto oldest = std::min_element(
          first, last, [](const auto& a, const auto& b) { return a.second.last_use < b.second.last_use; });
      release(oldest->second);
      entries_.erase(oldest);
    }
    return entries_.emplace(block, Entry{key, clock_})->second;
  }

  /// Releases only what has not been used `since` then. A model that is too large for the cache therefore keeps a part
  /// of its weights, where evicting the least recently used would keep none until it was needed.
  bool shrink_to(std::size_t bytes, std::uint64_t since) {
    for (auto& [block, entry] : entries_) {
      if (kept_ <= bytes) break;
      if (entry.packed && entry.last_use < since) release(entry);
    }
    return kept_ <= bytes;
  }

  void release(Entry& entry) {
    kept_ -= std::exchange(entry.bytes, 0);
    entry.packed = nullptr;
    entry.uses = 0;
  }

  ForkSafeMutex mutex_;
  std::unordered_multimap<const Packings*, Entry> entries_;
  std::uint64_t clock_ = 0;
  std::size_t kept_ = 0;
};

/// The cache is never destroyed, since static tensors may outlive it. Making it allocates nothing.
PackingCache& packing_cache() {
  alignas(PackingCache) static std::byte memory[sizeof(PackingCache)];
  static auto* const cache = new (memory) PackingCache;
  return *cache;
}

}  // namespace

std::shared_ptr<const std::byte> Packings::find(const PackingKey& key, std::size_t bytes, std::size_t limit,
                                                FunctionRef<void(std::byte*)> pack) {
  if (bytes > limit) return nullptr;
  is_listed_.store(true, std::memory_order_relaxed);
  try {
    PackingCache::Lookup found = packing_cache().use(this, key, bytes, limit);
    if (!found.should_pack) return std::move(found.packed);
    count_system_allocation();
    // The system takes whole pages, which are up to 64 KiB, and below that whole cache lines.
    const std::size_t unit = bytes < (std::size_t{1} << 20) ? cache_line_bytes : std::size_t{64} << 10;
    const std::size_t allocated = (bytes + unit - 1) / unit * unit;
    auto* memory = static_cast<std::byte*>(system_allocate(allocated));
    if (memory == nullptr) return nullptr;
    const std::shared_ptr<std::byte> packed(memory, [allocated](std::byte* data) { system_free(data, allocated); });
    pack(memory);
    packing_cache().keep(this, key, packed, bytes, limit);
    return packed;
  } catch (const std::bad_alloc&) {
    return nullptr;  // The caller can do without.
  }
}

void Packings::drop_listed() noexcept {
  packing_cache().drop(this);
  is_listed_.store(false, std::memory_order_relaxed);
}

std::size_t packed_bytes() { return packing_cache().kept(); }

void trim_packing_cache(std::size_t limit) { packing_cache().trim(limit); }

void empty_packing_cache() { packing_cache().empty(); }

}  // namespace kiln::detail
