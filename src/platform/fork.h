// Keeping Kiln usable in a child of `fork`, which inherits the state of every thread but none of the other threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace kiln::detail {

/// A number that changes in each child of `fork`, and is never 0. Whatever is marked with another generation was left
/// by a thread of an ancestor, which does not exist in this process.
extern constinit std::atomic<std::uint8_t> process_generation;

/// Has every later child of `fork` call `callback` before `fork` returns there.
void call_in_forked_child(void (*callback)());

/// Makes `fork` on other threads wait until the end of a scope. It protects work that a child could neither finish nor
/// start again, such as a pass that overwrites its input. Delays may nest.
class ForkDelay {
 public:
  explicit ForkDelay(bool needed = true);
  ~ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;

 private:
  bool needed_;
};

/// A mutex that `fork` holds, so that a child finds it free and its data whole. It must never be destroyed, and whoever
/// holds it must neither take another nor make a `ForkDelay`.
class ForkSafeMutex {
 public:
  void lock() {
    if (!is_listed_.load(std::memory_order_acquire)) enlist();
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  friend struct ForkHandlers;

  void enlist();

  std::mutex mutex_;
  std::atomic<bool> is_listed_{false};
  ForkSafeMutex* next_ = nullptr;
};

}  // namespace kiln::detail
