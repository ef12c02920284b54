// The pending results that could come to keep far more memory alive than their own elements would take.
#pragma once

#include <cstdint>

#include "core/tensor/block.h"

namespace kiln::detail {

/// It holds no references. A block is on it only while it is pending and some storage has it.
class WatchList {
 public:
  static void add(Block& block);
  static void remove(Block& block);

  /// Notes memory that no tensor has any more, but that something still holds.
  static void note_abandoned(std::int64_t bytes);

  /// All its blocks, if more than `bytes` have been abandoned since it last gave them. A long list waits for more, so
  /// that going through it costs less than it did to fill that memory.
  static PoolVector<Ref<Block>> due_after(std::int64_t bytes);
};

}  // namespace kiln::detail
