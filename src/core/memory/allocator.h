// The caching allocator for host memory, which serves elements and the engine's own small objects.
#pragma once

#include <cstddef>

#include "kiln/detail/pool.h"  // IWYU pragma: export
#include "platform/system_memory.h"

namespace kiln::detail {

/// A cache line is also as large as the widest vector.
inline constexpr std::size_t allocation_alignment = cache_line_bytes;

/// Up to this size memory is aligned only as `malloc` aligns it. A large graph is millions of such objects, and
/// `aligned_alloc` would take most of the time to build it and nearly double its size.
inline constexpr std::size_t largest_unaligned = 512;

}  // namespace kiln::detail
