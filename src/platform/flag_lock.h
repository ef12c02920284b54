// Locks that are a single atomic flag, so that every storage and block can have its own.
#pragma once

#include <atomic>
#include <cstdint>

#include "platform/fork.h"

namespace kiln::detail {

/// A flag is 0 while it is free, and otherwise holds the `process_generation` of its holder.
using SpinFlag = std::atomic<std::uint8_t>;
using SleepFlag = std::atomic<int>;

/// Spins while `flag` is `held`, and yields the core if that takes long.
void spin_while_held(const SpinFlag& flag, std::uint8_t held);

/// Holds a flag from construction to destruction. A child of `fork` takes over a flag that its parent held, so the data
/// that the flag guards must be usable after each instruction.
template <class Flag, bool Sleeps>
class FlagLock {
 public:
  explicit FlagLock(Flag& flag) : flag_(flag) {
    const std::uint8_t held = process_generation.load(std::memory_order_relaxed);
    while (flag_.exchange(held, std::memory_order_acquire) == held) {
      if constexpr (Sleeps) {
        flag_.wait(held, std::memory_order_relaxed);
      } else {
        spin_while_held(flag_, held);
      }
    }
  }
  ~FlagLock() {
    flag_.store(0, Sleeps ? std::memory_order_seq_cst : std::memory_order_release);
    if constexpr (Sleeps) flag_.notify_all();
  }
  FlagLock(const FlagLock&) = delete;
  FlagLock& operator=(const FlagLock&) = delete;

 private:
  Flag& flag_;
};

/// Guards a section of a few instructions.
using SpinLock = FlagLock<SpinFlag, false>;

/// Guards a long section. Threads that wait for it sleep.
using SleepLock = FlagLock<SleepFlag, true>;

}  // namespace kiln::detail
