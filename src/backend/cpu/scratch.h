// Working memory for a kernel.
#pragma once

#include <cstdint>

#include "core/block.h"

namespace kiln::detail::cpu {

/// `count` uninitialized elements from the caching allocator.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::int64_t count)
      : memory_(count > 0 ? allocate_host(count * std::int64_t{sizeof(T)}) : Memory()) {}

  T* data() const { return reinterpret_cast<T*>(memory_.data()); }
  T& operator[](std::int64_t i) const { return data()[i]; }

 private:
  Memory memory_;
};

}  // namespace kiln::detail::cpu
