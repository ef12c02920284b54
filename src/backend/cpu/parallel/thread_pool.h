// The fork-join pool under all CPU kernels.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backend/rounding.h"
#include "core/function_ref.h"
#include "kiln/threads.h"

namespace kiln::detail::cpu {

/// Calls `task` once for each index below `count`, on up to `thread_count()` threads, and returns when all are done.
/// Each thread starts on its own contiguous share, so that successive kernels find their data in the same cache, and
/// then helps the others. A nested call, or one that finds the pool busy, runs on the caller's thread alone. If
/// tasks throw, the first exception is rethrown.
void parallel_for(std::int64_t count, FunctionRef<void(std::int64_t)> task);

inline constexpr std::int64_t worker_workspace_bytes = std::int64_t{80} << 10;

/// Returns aligned memory that belongs to this thread if it is a worker of the pool, and otherwise null.
std::byte* worker_workspace();

/// A simple program over this many elements is worth a thread.
inline constexpr std::int64_t elementwise_grain = 8192;
inline constexpr std::int64_t reduction_grain = 2 * elementwise_grain;

/// Covers [0, count) with calls of `task(begin, end)`, where each range but the last is a multiple of `grain` long.
/// A grain should be worth waking a thread for: a few microseconds.
template <class Task>
void parallel_ranges(std::int64_t count, std::int64_t grain, const Task& task) {
  const std::int64_t grains = count / grain;
  const std::int64_t threads = grains < 2 ? 1 : thread_count();
  if (threads == 1) {
    task(std::int64_t{0}, count);
    return;
  }
  // Several ranges for each thread let the others make up for one that starts late.
  const std::int64_t ranges = grains < threads ? grains : std::min<std::int64_t>(grains / threads, 8) * threads;
  parallel_for(ranges, [&](std::int64_t range) {
    const auto start = [&](std::int64_t index) { return index == ranges ? count : grains * index / ranges * grain; };
    task(start(range), start(range + 1));
  });
}

}  // namespace kiln::detail::cpu
