#include "core/storage/storage.h"

#include <memory>

#include "platform/fork.h"

namespace kiln::detail {
namespace {

Ref<Block> alias_of(const Ref<Block>& block) {
  ExternalMemory external = {
      .owner = std::allocate_shared<Ref<Block>>(PoolAllocator<Ref<Block>>(), block), .read_only = true, .shared = true};
  return make_ref<Block>(Memory(block->data(), block->bytes(), nullptr), block->device(), std::move(external));
}

}  // namespace

Contents Storage::read(bool wants_to_keep) {
  const SpinLock lock(lock_);
  if (!pinned() && (wants_to_keep || block_->read_only())) return {block_, true};
  // A pending block is given out itself, so that the reader computes only its part.
  if (block_->shared() || !block_->ready()) return {block_, false};
  if (!alias_) alias_ = alias_of(block_);
  return {alias_, false};
}

bool Storage::try_store(std::int64_t offset, std::int64_t size, const Bits& element) {
  if (device_.type() != DeviceType::cpu) return false;
  const SpinLock lock(lock_);
  if (!block_->ready() || !can_write_in_place()) return false;
  block_->packings().drop();
  copy_element(element.bytes, size, block_->ready_data() + offset);
  return true;
}

// While the storage is pinned, the block's other holders are all readers of other parts.
bool Storage::can_write_in_place() const {
  return !block_->read_only() && (pinned() || block_->references() == (alias_ ? 2 : 1));
}

bool Storage::is_sole_holder() {
  const SpinLock lock(lock_);
  return can_write_in_place();
}

bool Storage::try_pin() {
  if (!can_write_in_place()) return false;
  block_->packings().drop();
  pins_.fetch_add(1, std::memory_order_relaxed);
  return true;
}

Block& Storage::pin(FunctionRef<Ref<Block>(const Ref<Block>&)> copy) {
  if (const SpinLock lock(lock_); try_pin()) return *block_;
  const SleepLock copying(copy_lock_);
  // Holding the old block keeps other threads from writing to it until it has been exchanged.
  Ref<Block> old;
  {
    const SpinLock lock(lock_);
    if (try_pin()) return *block_;
    old = block_;
  }
  Ref<Block> fresh = copy(old);
  Block& own = *fresh;
  exchange_block(std::move(fresh), 1);
  return own;
}

void Storage::replace(Ref<Block> next) { exchange_block(std::move(next), 0); }

void Storage::exchange_block(Ref<Block> next, int new_pins) {
  next->enter_storage();
  {
    const ForkDelay whole;
    const SpinLock lock(lock_);
    std::swap(block_, next);
    drop_alias();
    shared_.store(block_->shared(), std::memory_order_relaxed);
    pins_.fetch_add(new_pins, std::memory_order_relaxed);
  }
  next->leave_storage();
}

void Storage::drop_alias() { alias_ = nullptr; }

}  // namespace kiln::detail
