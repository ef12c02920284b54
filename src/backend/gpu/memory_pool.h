// Device memory that is kept for reuse, since asking a driver for it is slow and giving it back waits for the device.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "backend/gpu/driver.h"
#include "core/block.h"
#include "kiln/device.h"
#include "kiln/memory.h"

namespace kiln::detail::gpu {

/// A freed block can be used again at once, because a device works in order. A pool is never destroyed.
class MemoryPool {
 public:
  MemoryPool(Driver& driver, Device device) : driver_(driver), device_(device) {}

  /// Throws `MemoryError`.
  Memory allocate(std::int64_t bytes);
  void empty();
  MemoryStats stats();
  void reset_peak();

 private:
  static void give_back(std::byte* address, std::int64_t bytes) noexcept;
  std::byte* take_fresh(std::int64_t size);
  void release_cached();

  Driver& driver_;
  Device device_;
  struct SizeClass {
    /// It has room for all the blocks, so that freeing never allocates.
    std::vector<std::byte*> free;
    std::size_t blocks = 0;
  };
  std::map<std::int64_t, SizeClass> classes_;
  MemoryStats stats_ = {};
};

}  // namespace kiln::detail::gpu
