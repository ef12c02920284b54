#include "core/memory/memory.h"

#include <algorithm>
#include <atomic>

#include "core/counters.h"
#include "core/fail.h"
#include "core/memory/block_cache.h"
#include "core/memory/free_lists.h"
#include "core/memory/packing_cache.h"

namespace kiln {
namespace detail {
namespace {

constinit std::atomic<std::int64_t> live_host_bytes{0};
constinit std::atomic<std::int64_t> peak_host_bytes{0};

void release_host(std::byte* data, std::int64_t bytes) noexcept {
  live_host_bytes.fetch_sub(bytes, std::memory_order_relaxed);
  free_lists::give(data, static_cast<std::size_t>(bytes));
}

}  // namespace

std::int64_t live_bytes() { return live_host_bytes.load(std::memory_order_relaxed); }

Memory allocate_host(std::int64_t bytes) {
  auto* data = static_cast<std::byte*>(free_lists::take(static_cast<std::size_t>(bytes)));
  const std::int64_t live = live_host_bytes.fetch_add(bytes, std::memory_order_relaxed) + bytes;
  std::int64_t peak = peak_host_bytes.load(std::memory_order_relaxed);
  while (peak < live && !peak_host_bytes.compare_exchange_weak(peak, live, std::memory_order_relaxed)) {
  }
  return {data, bytes, release_host};
}

MemoryStats host_memory_stats() {
  const std::int64_t live = live_bytes();
  return {.live_bytes = live,
          .peak_bytes = std::max(live, peak_host_bytes.load()),
          .cached_bytes = static_cast<std::int64_t>(cached_bytes()),
          .system_allocations = all_system_allocations(),
          .packed_bytes = static_cast<std::int64_t>(packed_bytes())};
}

void reset_host_peak() { peak_host_bytes = live_bytes(); }

}  // namespace detail

std::int64_t memory_cache_limit() { return static_cast<std::int64_t>(detail::cache_limit()); }

void set_memory_cache_limit(std::int64_t bytes) {
  if (bytes < 0) detail::fail<ValueError>("set_memory_cache_limit: {} bytes is negative", bytes);
  detail::set_cache_limit(static_cast<std::size_t>(bytes));
}

}  // namespace kiln
