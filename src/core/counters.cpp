#include "core/counters.h"

#include <atomic>

namespace kiln::detail {
namespace {

constinit std::atomic<std::int64_t> system_allocation_count{0};

}  // namespace

void count_system_allocation() {
  ++counters().system_allocations;
  system_allocation_count.fetch_add(1, std::memory_order_relaxed);
}

std::int64_t all_system_allocations() { return system_allocation_count.load(); }

}  // namespace kiln::detail
