#include "core/tensor/block.h"

#include "core/tensor/watch_list.h"
#include "platform/fork.h"

namespace kiln::detail {

Ref<const Work> Block::pending_work() {
  if (ready()) return nullptr;
  const SpinLock lock(work_lock_);
  return state_.load(std::memory_order_relaxed) == State::pending ? work_ : nullptr;
}

void Block::evaluate() {
  const ForkDelay delay(device_ == Device::cpu());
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
  WatchList::remove(*this);
  if (storages() == 0) WatchList::note_abandoned(bytes_);
  publish(State::ready);
}

// Under the lock, so that no thread takes a new reference to work that is running.
bool Block::claim() {
  const SpinLock lock(work_lock_);
  const State state = state_.load(std::memory_order_acquire);
  const std::uint8_t generation = process_generation.load(std::memory_order_relaxed);
  // A child of `fork` starts a GPU's work again, and so learns that it cannot use the device.
  if (state == State::ready || (state == State::running && claimed_in_ == generation)) return false;
  claimed_in_ = generation;
  state_.store(State::running, std::memory_order_relaxed);
  return true;
}

void Block::leave_to_others() {
  if (storages_.fetch_sub(1, std::memory_order_acq_rel) > 1) return;
  WatchList::remove(*this);
  if (ready() && !shared()) WatchList::note_abandoned(bytes_);
}

void Block::publish(State state) {
  state_.store(state);
  state_.notify_all();
}

}  // namespace kiln::detail
