#include "core/block.h"

#include "core/counters.h"
#include "core/spin_lock.h"

namespace kiln::detail {
namespace {

constinit std::atomic<std::int64_t> live_host_bytes{0};

void release_host(std::byte* data, std::int64_t bytes) noexcept {
  live_host_bytes.fetch_sub(bytes, std::memory_order_relaxed);
  deallocate(data, static_cast<std::size_t>(bytes));
}

}  // namespace

std::int64_t live_bytes() { return live_host_bytes.load(std::memory_order_relaxed); }

Memory allocate_host(std::int64_t bytes) {
  auto* data = static_cast<std::byte*>(allocate(static_cast<std::size_t>(bytes)));
  live_host_bytes.fetch_add(bytes, std::memory_order_relaxed);
  return {data, bytes, release_host};
}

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
