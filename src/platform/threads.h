// What Kiln needs from threads beyond the standard library.
#pragma once

#include <atomic>
#include <cstdint>

namespace kiln::detail {

/// Calls a function at the end of each thread that has asked for it. The destructor of a thread-local object would do
/// the same, but glibc ends the process if it has no memory to register one.
class ThreadExitHook {
 public:
  explicit ThreadExitHook(void (*callback)(void* hook));
  /// Cancels the calls that are still to come, since the library may be about to be unloaded.
  ~ThreadExitHook();
  ThreadExitHook(const ThreadExitHook&) = delete;
  ThreadExitHook& operator=(const ThreadExitHook&) = delete;

  /// Asks for the call on this thread. Returns false if the system refuses.
  bool add_this_thread() const;

 private:
  std::uintptr_t key_ = 0;
  std::atomic<bool> has_key_ = false;
};

/// Keeps the requests to end the process, such as Ctrl-C, from being delivered to this thread.
void block_termination_signals();

}  // namespace kiln::detail
