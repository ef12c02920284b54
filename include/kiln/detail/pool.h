// Kiln's own lists and objects are made through these, so that a lack of memory is a `MemoryError` everywhere.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace kiln::detail {

/// Uninitialized memory, from a cache if possible. Throws `MemoryError`.
void* allocate(std::size_t bytes);

/// Takes back memory from `allocate(bytes)`, on any thread and at any time, during exit too.
void deallocate(void* memory, std::size_t bytes) noexcept;

/// Throws `MemoryError`, without needing memory for that. A size of 0 stands for an unknown one.
[[noreturn]] void throw_no_memory(std::size_t bytes = 0);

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

/// For code that has to use the standard allocator.
template <class Body>
decltype(auto) or_memory_error(const Body& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    throw_no_memory();
  }
}

template <class T, class... Args>
std::shared_ptr<T> share_new(Args&&... args) {
  return or_memory_error([&] { return std::make_shared<T>(std::forward<Args>(args)...); });
}

}  // namespace kiln::detail
