#include "platform/flag_lock.h"

#include <thread>

namespace kiln::detail {

void spin_while_held(const SpinFlag& flag, std::uint8_t held) {
  constexpr int spins_before_yielding = 200;
  for (int spins = 0; flag.load(std::memory_order_relaxed) == held; ++spins) {
    if (spins >= spins_before_yielding) std::this_thread::yield();
  }
}

}  // namespace kiln::detail
