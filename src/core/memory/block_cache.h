// The process's cache of large allocations. Fresh memory costs a page fault for every page, which takes several times
// as long as adding two tensors of that size.
#pragma once

#include <cstddef>

namespace kiln::detail {

void* allocate_large(std::size_t bytes);
void deallocate_large(void* memory, std::size_t bytes) noexcept;

/// The bytes that wait for reuse. They never exceed `cache_limit()`.
std::size_t cached_bytes();

std::size_t cache_limit();
void set_cache_limit(std::size_t bytes);
/// Also empties the cache of packed weights.
void empty_cache();

/// The most that the cache of packed weights may keep.
std::size_t packing_limit();

}  // namespace kiln::detail
