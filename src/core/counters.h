// What the engine has done, so that tests can check cost without a clock.
#pragma once

#include <cstdint>

namespace kiln::detail {

/// The work that one thread has started since it began.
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
inline Counters& counters() {
  constinit thread_local Counters instance;
  return instance;
}

/// Counts a request that the caches could not serve, for the calling thread and for the process.
void count_system_allocation();

/// The total of `Counters::system_allocations` over all threads.
std::int64_t all_system_allocations();

}  // namespace kiln::detail
