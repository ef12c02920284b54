// Shares out a batch among the threads, a vector's worth of matrices at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/parallel/scratch.h"
#include "backend/cpu/parallel/thread_pool.h"

namespace kiln::detail::linalg_kernels::small {

/// Calls `task(first, memory)` for each group of `lanes` among `count` matrices. A group takes about `work` vector
/// operations, and `bytes` of aligned memory.
inline void for_each_group(std::int64_t count, std::int64_t lanes, std::int64_t work, std::int64_t bytes,
                           FunctionRef<void(std::int64_t, std::byte*)> task) {
  cpu::parallel_ranges(ceil_div(count, lanes), ceil_div(16384, work + 128), [&](std::int64_t begin, std::int64_t end) {
    const cpu::Scratch<std::byte> memory(bytes);
    for (std::int64_t group = begin; group < end; ++group) task(group * lanes, memory.data());
  });
}

}  // namespace kiln::detail::linalg_kernels::small
