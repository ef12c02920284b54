// Working memory for a kernel.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/memory/allocator.h"
#include "core/storage/block.h"

namespace kiln::detail::cpu {

/// `count` uninitialized elements from the caching allocator.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::int64_t count)
      : memory_(count > 0 ? allocate_host(std::max(count * std::int64_t{sizeof(T)}, min_bytes)) : Memory()) {}

  T* data() const { return reinterpret_cast<T*>(memory_.data()); }
  T& operator[](std::int64_t i) const { return data()[i]; }

 private:
  /// Smaller allocations may share a cache line with another thread's.
  static constexpr std::int64_t min_bytes = largest_unaligned + allocation_alignment;

  Memory memory_;
};

}  // namespace kiln::detail::cpu
