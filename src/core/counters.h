// What the engine has done, so that tests can check cost without a clock.
#pragma once

#include <cstdint>

#include "kiln/memory.h"

namespace kiln::detail {

/// Work started by one thread since it began.
struct Counters {
  /// Calls of a back end's primitives.
  std::int64_t kernels = 0;
  /// Elements of the iteration spaces of element-wise kernels and reductions.
  std::int64_t elements = 0;
  /// Bytes copied to keep tensors independent: on a write to a shared block, and for snapshots.
  std::int64_t bytes_copied = 0;
  /// Requests for memory that the caches could not serve.
  std::int64_t system_allocations = 0;
};

/// The calling thread's counters.
Counters& counters();

/// Counts one for the calling thread, and for `memory_stats`.
void count_system_allocation();

/// The bytes of elements that exist now, in all threads, without borrowed and cached memory.
std::int64_t live_bytes();

MemoryStats host_memory_stats();
void reset_host_peak();

}  // namespace kiln::detail
