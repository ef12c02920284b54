#include "backend/gpu/memory_pool.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "backend/rounding.h"
#include "core/fail.h"

namespace kiln::detail::gpu {
namespace {

/// A block that is freed is known only by its address. One lock guards this and every pool.
struct BlockOwners {
  std::mutex mutex;
  std::unordered_map<std::byte*, MemoryPool*> pools;
};

BlockOwners& block_owners() {
  static auto* const owners = new BlockOwners;
  return *owners;
}

/// Eight sizes to each doubling, as on the host.
std::int64_t pooled_size(std::int64_t bytes) {
  const auto step =
      std::max<std::int64_t>(static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8), 512);
  return round_up(std::max<std::int64_t>(bytes, 1), step);
}

}  // namespace

Memory MemoryPool::allocate(std::int64_t bytes) {
  constexpr std::int64_t largest_request = std::int64_t{1} << 48;
  const std::lock_guard lock(block_owners().mutex);
  std::byte* address = nullptr;
  if (bytes <= largest_request) {
    const std::int64_t size = pooled_size(bytes);
    std::vector<std::byte*>& free = classes_[size].free;
    if (free.empty()) {
      address = take_fresh(size);
    } else {
      address = free.back();
      free.pop_back();
      stats_.cached_bytes -= size;
    }
  }
  if (address == nullptr) {
    fail<MemoryError>("allocate: no memory for {} bytes on {}, where tensors hold {}", bytes, to_string(device_),
                      stats_.live_bytes);
  }
  stats_.live_bytes += bytes;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.live_bytes);
  return {address, bytes, give_back};
}

std::byte* MemoryPool::take_fresh(std::int64_t size) {
  // Where sizes keep changing, old blocks go unused.
  constexpr std::int64_t slack = std::int64_t{256} << 20;
  if (stats_.cached_bytes > 2 * stats_.peak_bytes + slack) release_cached();
  SizeClass& size_class = classes_[size];
  size_class.free.reserve(std::bit_ceil(size_class.blocks + 1));
  ++stats_.system_allocations;
  std::byte* address = driver_.allocate(size);
  if (address == nullptr) {
    release_cached();
    driver_.synchronize();
    address = driver_.allocate(size);
  }
  if (address == nullptr) return nullptr;
  ++size_class.blocks;
  block_owners().pools[address] = this;
  return address;
}

void MemoryPool::give_back(std::byte* address, std::int64_t bytes) noexcept {
  const std::lock_guard lock(block_owners().mutex);
  MemoryPool& pool = *block_owners().pools.find(address)->second;
  pool.classes_.find(pooled_size(bytes))->second.free.push_back(address);
  pool.stats_.live_bytes -= bytes;
  pool.stats_.cached_bytes += pooled_size(bytes);
}

void MemoryPool::release_cached() {
  for (auto& [size, size_class] : classes_) {
    for (std::byte* address : size_class.free) {
      block_owners().pools.erase(address);
      driver_.release(address);
    }
    size_class.blocks -= size_class.free.size();
    size_class.free.clear();
  }
  stats_.cached_bytes = 0;
}

void MemoryPool::empty() {
  const std::lock_guard lock(block_owners().mutex);
  release_cached();
}

MemoryStats MemoryPool::stats() {
  const std::lock_guard lock(block_owners().mutex);
  return stats_;
}

void MemoryPool::reset_peak() {
  const std::lock_guard lock(block_owners().mutex);
  stats_.peak_bytes = stats_.live_bytes;
}

}  // namespace kiln::detail::gpu
