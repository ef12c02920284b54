// What a child of `fork` may do with tensors that other threads of its parent were using.
#include <gtest/gtest.h>

#include <atomic>
#include <sstream>
#include <thread>

#include "kiln/kiln.h"
#include "platform/flag_lock.h"
#include "support/data.h"
#include "support/engine.h"
#include "support/process.h"

namespace kiln::test {
namespace {

constexpr std::int64_t fork_length = 1 << 19;

/// Forks while another thread is in `work`.
bool child_succeeds_during(const std::function<void()>& work, const std::function<bool()>& child) {
  const ThreadCount one(1);
  std::atomic<bool> has_begun = false;
  const std::jthread other([&] {
    has_begun = true;
    work();
  });
  while (!has_begun) std::this_thread::yield();
  return succeeds_in_a_child(child);
}

// The pass overwrites its input, so a child could not simply run it again.
TEST(ForkedChild, ReadsATensorThatAnotherThreadWasEvaluating) {
  const auto work = [](const Tensor<dynamic>& x) { return x + erf(tanh(sin(exp(x)))); };
  const auto expected = work(ones({fork_length}).eval()).eval();
  for (int round = 0; round < 8; ++round) {
    const auto y = work(ones({fork_length}).eval());
    EXPECT_TRUE(child_succeeds_during([&] { y.eval(); }, [&] { return all(y == expected).item<bool>(); }));
  }
}

TEST(ForkedChild, ReadsWhatAnotherThreadWasWritingOutAlongTheWay) {
  const auto expected = exp(ones({fork_length})).eval();
  for (int round = 0; round < 8; ++round) {
    const auto powers = exp(ones({fork_length}).eval());
    const auto other_reader = powers * 2;
    EXPECT_TRUE(
        child_succeeds_during([&] { sum(sin(powers)).eval(); }, [&] { return all(powers == expected).item<bool>(); }));
  }
}

TEST(ForkedChild, WritesItsPartOfATensorThatAnotherThreadWasCopying) {
  for (int round = 0; round < 8; ++round) {
    const auto x = zeros({8, fork_length}).eval();
    const auto old = x.clone();
    EXPECT_TRUE(child_succeeds_during([&] { x.slice(0).fill(1); },
                                      [&] {
                                        x.slice(1) += 2;
                                        return all(x.slice(1) == 2).item<bool>() && all(old == 0).item<bool>();
                                      }));
  }
}

TEST(ForkedChild, TakesOverALockThatItsParentHeld) {
  detail::SpinFlag flag = 0;
  const detail::SpinLock held(flag);
  EXPECT_TRUE(succeeds_in_a_child([&] {
    const detail::SpinLock again(flag);
    return true;
  }));
}

TEST(ForkedChild, GoesOnWhateverAnotherThreadWasDoing) {
  const ThreadCount one(1);
  const auto w = ones({3, deferred_length}).require_grad();
  const auto row = w.slice(1);
  const auto step = [&] {
    std::ostringstream() << row;
    const auto pending = row * row + row + w.slice(0) + w.slice(2);
    return backward(sum(pending))[w].slice(1).detach()(0) == 3;
  };
  const std::jthread other([&](const std::stop_token& token) {
    while (!token.stop_requested()) step();
  });
  for (int round = 0; round < 25; ++round) EXPECT_TRUE(succeeds_in_a_child(step));
}

}  // namespace
}  // namespace kiln::test
