// Running a test under the engine's other settings, and measuring what it costs.
#pragma once

#include <cstdint>
#include <functional>

#include "backend/cpu/jit/mode.h"
#include "core/counters.h"
#include "kiln/device.h"
#include "kiln/memory.h"

namespace kiln::test {

/// Whether this run's tensors are on the CPU, and not on the device that `KILN_TEST_DEVICE` names.
inline bool on_cpu() { return default_device() == Device::cpu(); }

/// Runs `body` once on each CPU target that this machine has, or just once on a GPU. A failure names the target.
void on_every_target(const std::function<void()>& body);

/// Sets the thread count for a scope.
class ThreadCount {
 public:
  explicit ThreadCount(int count);
  ~ThreadCount();
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;

 private:
  int previous_;
};

/// Sets the mode of the CPU's compiler for a scope.
class CompilerMode {
 public:
  explicit CompilerMode(detail::cpu::jit::Mode mode) { detail::cpu::jit::set_mode(mode); }
  ~CompilerMode() { detail::cpu::jit::set_mode(previous_); }
  CompilerMode(const CompilerMode&) = delete;
  CompilerMode& operator=(const CompilerMode&) = delete;

 private:
  detail::cpu::jit::Mode previous_ = detail::cpu::jit::mode();
};

/// Runs `body(0)` to `body(count - 1)` on threads of their own that start together. An exception fails the test.
void in_parallel(int count, const std::function<void(int)>& body);

/// What this thread has done since the meter was made.
class Meter {
 public:
  std::int64_t kernels() const { return detail::counters().kernels - start_.kernels; }
  std::int64_t elements() const { return detail::counters().elements - start_.elements; }
  std::int64_t bytes_copied() const { return detail::counters().bytes_copied - start_.bytes_copied; }
  std::int64_t system_allocations() const { return detail::counters().system_allocations - start_.system_allocations; }
  /// The growth of the live bytes of all threads.
  std::int64_t live_bytes() const { return live_bytes_here() - live_bytes_; }

 private:
  static std::int64_t live_bytes_here() { return memory_stats(default_device()).live_bytes; }

  detail::Counters start_ = detail::counters();
  std::int64_t live_bytes_ = live_bytes_here();
};

}  // namespace kiln::test
