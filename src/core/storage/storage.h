// The storage that a tensor shares with its views and with copies of its handle. It copies its block on write.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "core/dtype/dtype.h"
#include "core/function_ref.h"
#include "core/memory/ref.h"
#include "core/storage/block.h"
#include "platform/flag_lock.h"

namespace kiln::detail {

/// A reader's reference to the bytes of a storage.
struct Contents {
  Ref<Block> block;
  /// Whether the bytes stay as they are while the block is held. If not, the block must be dropped before the call
  /// returns.
  bool may_keep = false;
};

/// A write to a block that has other holders moves the storage to a fresh one, so the views see the write and those
/// holders do not. Threads may read and write disjoint parts at the same time, so the block can be exchanged under any
/// reader of a part. Such a reader must go through `read` or `try_load`.
class Storage final : public RefCounted {
 public:
  static constexpr bool is_deleted_directly = true;

  explicit Storage(Ref<Block> first)
      : shared_(first->shared()), device_(first->device()), bytes_(first->bytes()), block_(std::move(first)) {
    block_->enter_storage();
  }
  ~Storage() override {
    if (alias_) drop_alias();
    block_->leave_storage();
  }

  Device device() const { return device_; }
  std::int64_t bytes() const { return bytes_; }

  /// Only for a caller that no other thread can race with, because it reads every element or has the only handle.
  const Ref<Block>& block() const { return block_; }

  /// Whether its bytes can change in place now. Nothing may then keep its block beyond one call.
  bool pinned() const { return pins_.load(std::memory_order_acquire) > 0 || shared_.load(std::memory_order_relaxed); }

  /// Gives the contents to a reader of a part. Contents that the reader may not keep do not make a write copy the
  /// block.
  Contents read(bool wants_to_keep);

  /// Copies the element of `size` bytes at a byte offset, if the block is ready and on the CPU.
  bool try_load(std::int64_t offset, std::int64_t size, Bits& element) {
    if (device_.type() != DeviceType::cpu) return false;
    const SpinLock lock(lock_);
    if (!block_->ready()) return false;
    copy_element(block_->ready_data() + offset, size, element.bytes);
    return true;
  }

  /// Writes an element of `size` bytes at a byte offset, if the block is ready, on the CPU, and writable in place.
  bool try_store(std::int64_t offset, std::int64_t size, const Bits& element);

  /// Whether a write would happen in place.
  bool is_sole_holder();

  /// Makes the block the storage's own, through `copy` if it is not, and keeps it that way until `unpin`.
  Block& pin(FunctionRef<Ref<Block>(const Ref<Block>&)> copy);
  void unpin() { pins_.fetch_sub(1, std::memory_order_release); }

  /// Overwrites every element by taking another block, of the same size and on the same device.
  void replace(Ref<Block> next);

  /// Whether autodiff tracks some view of this storage.
  bool tracked = false;

 private:
  friend struct DebuggerAccess;

  /// The caller of these two must hold the lock.
  bool can_write_in_place() const;
  bool try_pin();

  void exchange_block(Ref<Block> next, int new_pins);
  void drop_alias();

  SpinFlag lock_{0};
  std::atomic<bool> shared_;
  /// The number of writable buffers and of writes that are under way.
  std::atomic<int> pins_{0};
  /// The one thread that is copying the block holds this flag.
  SleepFlag copy_lock_{0};
  Device device_;
  std::int64_t bytes_;
  Ref<Block> block_;
  /// A second block over the same memory, for readers that do not keep it. However many such readers there are, they
  /// count as one holder of `block_`.
  Ref<Block> alias_;
};

/// Keeps a storage alive, and keeps its bytes writable and at one address.
class Pin {
 public:
  Pin(Ref<Storage> storage, FunctionRef<Ref<Block>(const Ref<Block>&)> copy)
      : storage_(std::move(storage)), block_(&storage_->pin(copy)) {}
  Pin(Pin&&) = default;
  Pin& operator=(Pin&&) = delete;
  ~Pin() {
    if (storage_) storage_->unpin();
  }

  /// Returns the bytes, and computes them first if they are pending.
  std::byte* data() const { return block_->data(); }

 private:
  Ref<Storage> storage_;
  Block* block_;
};

}  // namespace kiln::detail
