// Device memory that is kept for reuse, since asking a driver for it is slow and giving it back waits for the device.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "backend/gpu/driver.h"
#include "backend/gpu/index_checks.h"
#include "core/storage/block.h"
#include "kiln/device.h"
#include "kiln/memory.h"

namespace kiln::detail::gpu {

/// False if `KILN_GPU_POOL` is 0.
bool pools_memory();

/// A freed block can be used again at once, because a device works in order. A pool outlives its blocks.
class MemoryPool {
 public:
  /// Unless it `keeps_blocks`, each has just the size that was asked for and goes straight back to the driver. A memory
  /// checker then sees every access past the end of a tensor, or after it was freed.
  MemoryPool(Driver& driver, Device device, IndexChecks& index_checks, bool keeps_blocks)
      : driver_(driver), device_(device), index_checks_(index_checks), keeps_blocks_(keeps_blocks) {}

  /// Throws `MemoryError`.
  Memory allocate(std::int64_t bytes);
  void empty();
  MemoryStats stats();
  void reset_peak();

 private:
  static void give_back(std::byte* address, std::int64_t bytes) noexcept;
  std::int64_t block_size(std::int64_t bytes) const;
  std::byte* take_fresh(std::int64_t size);
  void release_cached();

  Driver& driver_;
  Device device_;
  IndexChecks& index_checks_;
  bool keeps_blocks_;
  std::int64_t largest_allocation_ = driver_.largest_allocation();
  struct SizeClass {
    /// It has room for all the blocks, so that freeing never allocates.
    std::vector<std::byte*> free;
    std::size_t blocks = 0;
  };
  std::map<std::int64_t, SizeClass> classes_;
  MemoryStats stats_ = {};
};

}  // namespace kiln::detail::gpu
