// The process's cache of packed weights. A kernel that keeps reading the same unchanged elements can keep them here in
// the order and the dtype that it likes, instead of packing them on every call.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/function_ref.h"

namespace kiln::detail {

/// Everything that the packed bytes depend on, apart from the values in the block.
using PackingKey = std::array<std::int64_t, 32>;

/// A block's place in the cache. The cache does not hold the block.
class Packings {
 public:
  Packings() = default;
  Packings(const Packings&) = delete;
  Packings& operator=(const Packings&) = delete;
  ~Packings() { drop(); }

  /// Counts a use, and returns the packed bytes if they are kept. Once the same key has been used a few times and there
  /// is room within `limit` bytes, it calls `pack` to write them. The caller must hold the block.
  std::shared_ptr<const std::byte> find(const PackingKey& key, std::size_t bytes, std::size_t limit,
                                        FunctionRef<void(std::byte*)> pack);

  /// Forgets all uses and packed bytes. It must be called before the block is written.
  void drop() noexcept {
    if (is_listed_.load(std::memory_order_relaxed)) drop_listed();
  }

 private:
  void drop_listed() noexcept;

  std::atomic<bool> is_listed_{false};
};

std::size_t packed_bytes();

/// Frees what exceeds `limit` bytes.
void trim_packing_cache(std::size_t limit);
void empty_packing_cache();

}  // namespace kiln::detail
