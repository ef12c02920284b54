#include "core/block.h"

#include "core/spin_lock.h"

namespace kiln::detail {

Ref<const Work> Block::pending_work() {
  if (ready()) return nullptr;
  const SpinLock lock(work_lock_);
  return state_.load(std::memory_order_relaxed) == State::pending ? work_ : nullptr;
}

void Block::evaluate() {
  while (!claim()) {
    state_.wait(State::running, std::memory_order_acquire);
    if (ready()) return;
  }
  try {
    complete(work_->run());
  } catch (...) {
    abandon();
    throw;
  }
}

void Block::complete(Memory memory) {
  memory_ = std::move(memory);
  work_ = nullptr;
  publish(State::ready);
}

// Under the lock, so that no thread takes a new reference to work that is running.
bool Block::claim() {
  const SpinLock lock(work_lock_);
  if (state_.load(std::memory_order_acquire) != State::pending) return false;
  state_.store(State::running, std::memory_order_relaxed);
  return true;
}

void Block::publish(State state) {
  state_.store(state);
  state_.notify_all();
}

}  // namespace kiln::detail
