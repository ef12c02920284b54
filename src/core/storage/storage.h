// The identity that a tensor shares with its copies and views.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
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
  /// Whether the bytes stay as they are while the block is held. If not, it must be dropped before the call returns.
  bool may_keep = false;
};

/// A write to a block that has other holders moves the storage to a fresh one, so the views see the write and those
/// holders do not. Threads may read and write disjoint parts at the same time, so the block can be exchanged under any
/// reader of a part. Such a reader must go through `read` or `load`.
class Storage final : public RefCounted {
 public:
  explicit Storage(Ref<Block> first);
  ~Storage() override { leave_block(); }

  Device device() const { return device_; }
  std::int64_t bytes() const { return bytes_; }

  /// For a caller that no other thread may write beside: it reads everything, or has the only handle.
  const Ref<Block>& block() const { return block_; }

  /// Whether its bytes can change in place now. Nothing may then keep its block beyond one call.
  bool pinned() const { return pins_.load(std::memory_order_acquire) > 0 || shared_.load(std::memory_order_relaxed); }

  /// For a reader of a part. If it may not keep the contents, they do not make a write copy the block either.
  Contents read(bool wants_to_keep);

  /// The element that begins at a byte, if it is ready and on the CPU.
  std::optional<Scalar> load(std::int64_t offset, DType dtype) {
    if (device_ != Device::cpu()) return std::nullopt;
    const SpinLock lock(lock_);
    if (!block_->ready()) return std::nullopt;
    return load_scalar(block_->data() + offset, dtype);
  }

  /// Whether a write would happen in place.
  bool is_sole_holder();

  /// Makes the block the storage's own, through `copy` if it is not, and keeps it that way until `unpin`.
  Block& pin(FunctionRef<Ref<Block>(const Ref<Block>&)> copy);
  void unpin() { pins_.fetch_sub(1, std::memory_order_release); }

  /// A write of everything, with a block of the same size and device.
  void replace(Ref<Block> next);

  /// Whether some view of it is tracked.
  bool tracked = false;

 private:
  friend struct DebuggerAccess;

  /// Both need the lock.
  bool can_write_in_place() const;
  bool try_pin();

  void exchange_block(Ref<Block> next, int new_pins);
  void leave_block();

  SpinFlag lock_{0};
  std::atomic<bool> shared_;
  /// Writable buffers, and writes that are under way.
  std::atomic<int> pins_{0};
  /// The one thread that is copying the block holds this flag.
  SleepFlag copy_lock_{0};
  Device device_;
  std::int64_t bytes_;
  Ref<Block> block_;
  /// A second block over the same memory, for readers that do not keep it. However many they are, it is one holder.
  Ref<Block> alias_;
};

/// Keeps a storage alive, and its bytes where they are and free to be written.
class Pin {
 public:
  Pin(Ref<Storage> storage, FunctionRef<Ref<Block>(const Ref<Block>&)> copy)
      : storage_(std::move(storage)), block_(&storage_->pin(copy)) {}
  Pin(Pin&&) = default;
  Pin& operator=(Pin&&) = delete;
  ~Pin() {
    if (storage_) storage_->unpin();
  }

  /// The bytes, computed now if they are pending.
  std::byte* data() const { return block_->data(); }

 private:
  Ref<Storage> storage_;
  Block* block_;
};

}  // namespace kiln::detail
