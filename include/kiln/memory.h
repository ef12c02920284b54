/// \file
/// How much memory Kiln holds, and the caches in which it keeps freed memory for reuse. All threads share both.
#pragma once

#include <cstdint>

#include "kiln/device.h"

namespace kiln {

struct MemoryStats {
  /// The elements of tensors, and the working memory of running kernels. Borrowed and mapped memory is not counted, nor
  /// a result that has not been computed yet.
  std::int64_t live_bytes = 0;
  /// The most that `live_bytes` has been since the program began, or since `reset_peak_memory`.
  std::int64_t peak_bytes = 0;
  /// Freed blocks that wait for reuse. On the host it counts those above 32 KiB; each thread also keeps up to 2.5 MiB
  /// of smaller ones.
  std::int64_t cached_bytes = 0;
  /// The requests so far, of any size, that no cache could serve. It stops growing once a loop is warm.
  std::int64_t system_allocations = 0;
  /// Copies of weights that the CPU's products keep in the order that their kernels read. A copy is made only of
  /// elements that have been multiplied several times unchanged, and is freed when they are written or freed.
  std::int64_t packed_bytes = 0;
};

[[nodiscard]] MemoryStats memory_stats(Device device = Device::cpu());

/// Lowers `peak_bytes` to `live_bytes`, on every device.
void reset_peak_memory();

/// The most that the host's `cached_bytes` can be. Until it is set, it is an eighth of the machine's memory, or of what
/// the process's control group allows if that is less. `packed_bytes` can be a quarter as much again.
[[nodiscard]] std::int64_t memory_cache_limit();

/// Frees what exceeds the new limit. Throws `ValueError` if `bytes` is negative.
void set_memory_cache_limit(std::int64_t bytes);

/// Gives all of `cached_bytes` and `packed_bytes` back to the system, on every device.
void empty_memory_cache();

}  // namespace kiln
