// A one-byte lock for sections of a few instructions.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>

#include "platform/fork.h"

namespace kiln::detail {

/// 0, or the `process_generation` of its holder.
using SpinFlag = std::atomic<std::uint8_t>;

/// Holds a flag from construction to destruction. A child of `fork` takes over one that its parent held, so what the
/// flag guards must be usable after each instruction.
class SpinLock {
 public:
  explicit SpinLock(SpinFlag& flag) : flag_(flag) {
    constexpr int spins_before_yielding = 200;
    const std::uint8_t held = process_generation.load(std::memory_order_relaxed);
    while (flag_.exchange(held, std::memory_order_acquire) == held) {
      for (int spins = 0; flag_.load(std::memory_order_relaxed) == held; ++spins) {
        if (spins >= spins_before_yielding) sched_yield();
      }
    }
  }
  ~SpinLock() { flag_.store(0, std::memory_order_release); }
  SpinLock(const SpinLock&) = delete;
  SpinLock& operator=(const SpinLock&) = delete;

 private:
  SpinFlag& flag_;
};

}  // namespace kiln::detail
