// The caching allocator for host memory, which serves elements and the engine's own small objects.
#pragma once

#include <cstddef>
#include <vector>

namespace kiln::detail {

/// A cache line, and the widest vector.
inline constexpr std::size_t allocation_alignment = 64;

/// Up to this size memory is aligned only as `malloc` aligns it. A large graph is millions of such objects, and
/// `aligned_alloc` would take most of the time to build it and nearly double its size.
inline constexpr std::size_t largest_unaligned = 512;

/// Uninitialized memory, from a cache if possible. Throws `MemoryError`.
void* allocate(std::size_t bytes);

/// Takes back memory from `allocate(bytes)`, on any thread and at any time, during exit too.
void deallocate(void* memory, std::size_t bytes) noexcept;

template <class T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <class Other>
  PoolAllocator(const PoolAllocator<Other>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer
  T* allocate(std::size_t count) { return static_cast<T*>(detail::allocate(count * sizeof(T))); }
  void deallocate(T* memory, std::size_t count) noexcept {
    detail::deallocate(static_cast<void*>(memory), count * sizeof(T));
  }
  // NOLINTEND(bugprone-sizeof-expression)

  friend bool operator==(const PoolAllocator&, const PoolAllocator&) = default;
};

/// A vector that costs no call to the system once warm.
template <class T>
using PoolVector = std::vector<T, PoolAllocator<T>>;

}  // namespace kiln::detail
