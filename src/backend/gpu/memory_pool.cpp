// Allocating a device's memory through a pool of freed blocks.
#include "backend/gpu/memory_pool.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <string_view>
#include <unordered_map>

#include "backend/gpu/driver_use.h"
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

}  // namespace

bool pools_memory() {
  const char* setting = std::getenv("KILN_GPU_POOL");  // NOLINT(concurrency-mt-unsafe): Kiln never sets a variable
  return setting == nullptr || std::string_view(setting) != "0";
}

// Eight sizes to each doubling, as on the host.
std::int64_t MemoryPool::block_size(std::int64_t bytes) const {
  bytes = std::max<std::int64_t>(bytes, 1);
  if (!keeps_blocks_) return bytes;
  const auto step =
      std::max<std::int64_t>(static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8), 512);
  return std::min(round_up(bytes, step), largest_allocation_);
}

Memory MemoryPool::allocate(std::int64_t bytes) {
  if (bytes > largest_allocation_) {
    fail<MemoryError>("allocate: no memory for {} bytes on {}, whose largest allocation is {} bytes", bytes,
                      to_string(device_), largest_allocation_);
  }
  const std::lock_guard lock(block_owners().mutex);
  const std::int64_t size = block_size(bytes);
  std::vector<std::byte*>& free = classes_[size].free;
  std::byte* address = nullptr;
  if (free.empty()) {
    address = take_fresh(size);
  } else {
    address = free.back();
    free.pop_back();
    stats_.cached_bytes -= size;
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
  if (is_forked_child()) return;
  const std::lock_guard lock(block_owners().mutex);
  MemoryPool& pool = *block_owners().pools.find(address)->second;
  pool.index_checks_.clear({address, bytes});
  const std::int64_t size = pool.block_size(bytes);
  pool.classes_.find(size)->second.free.push_back(address);
  pool.stats_.live_bytes -= bytes;
  pool.stats_.cached_bytes += size;
  if (!pool.keeps_blocks_) pool.release_cached();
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
