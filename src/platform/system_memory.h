// Large allocations from the operating system, and how much memory it allows the process.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kiln::detail {

inline constexpr std::size_t cache_line_bytes = 64;

/// Returns memory that is aligned to a cache line, or null if the system refuses. From 2 MiB on it asks for huge pages.
/// `bytes` must be a multiple of the page size.
void* system_allocate(std::size_t bytes);
void system_free(void* memory, std::size_t bytes) noexcept;

/// Hands back to the system the free memory that the C library's heap still holds.
void trim_heap();

/// The machine's physical memory, or the limit of the process's container if that is lower.
std::int64_t usable_memory_bytes();

}  // namespace kiln::detail
