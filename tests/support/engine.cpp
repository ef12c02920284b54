// Runs a test on each instruction set, or on several threads.
#include "support/engine.h"

#include <gtest/gtest.h>

#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "backend/cpu/simd/targets.h"
#include "kiln/threads.h"

namespace kiln::test {

void on_every_target(const std::function<void()>& body) {
  if (!on_cpu()) return body();
  const std::string original = detail::cpu::current_target();
  const std::vector<std::string> targets = detail::cpu::available_targets();
  ASSERT_FALSE(targets.empty());
  for (const std::string& target : targets) {
    SCOPED_TRACE("on target " + target);
    detail::cpu::use_target(target);
    EXPECT_NO_THROW(body());
  }
  detail::cpu::use_target(original);
}

ThreadCount::ThreadCount(int count) : previous_(thread_count()) { set_thread_count(count); }

ThreadCount::~ThreadCount() { set_thread_count(previous_); }

void in_parallel(int count, const std::function<void(int)>& body) {
  std::latch start(count);
  std::vector<std::thread> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      start.arrive_and_wait();
      EXPECT_NO_THROW(body(index));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace kiln::test
