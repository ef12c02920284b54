// Reference-counted elements, which may not have been computed yet.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "core/memory/memory.h"
#include "core/memory/packing_cache.h"
#include "core/memory/ref.h"
#include "kiln/device.h"
#include "platform/flag_lock.h"

namespace kiln::detail {

/// The deferred computation of a pending block.
class Work : public RefCounted {
 public:
  /// Computes the block's bytes. If it throws, it can be called again.
  virtual Memory run() const = 0;

  /// Whether it is an `Expression`, which its readers may fuse. Any other work runs on its own.
  const bool is_expression;

 protected:
  explicit Work(bool can_be_fused) : is_expression(can_be_fused) {}
};

/// The terms on which a block uses memory that belongs to someone else.
struct ExternalMemory {
  std::shared_ptr<const void> owner;
  /// Whether Kiln is forbidden to write to it.
  bool read_only = false;
  /// Whether its owner may change it at any time.
  bool shared = false;
};

/// The bytes behind a storage. Whoever holds a reference sees them unchanged: only a sole holder writes. Any number of
/// threads may read a block, and the first to ask for a pending one's data computes it.
class Block final : public RefCounted {
 public:
  static constexpr bool is_deleted_directly = true;

  Block(Memory memory, Device device, ExternalMemory external = {})
      : state_(State::ready),
        device_(device),
        bytes_(memory.bytes()),
        memory_(std::move(memory)),
        external_(std::move(external)) {}
  Block(Ref<const Work> work, std::int64_t bytes, Device device)
      : state_(State::pending), device_(device), bytes_(bytes), work_(std::move(work)) {}

  Device device() const { return device_; }
  std::int64_t bytes() const { return bytes_; }
  bool read_only() const { return external_.read_only; }
  bool shared() const { return external_.shared; }
  bool ready() const { return state_.load(std::memory_order_acquire) == State::ready; }

  /// The bytes of a block that is known to be ready.
  std::byte* ready_data() const { return memory_.data(); }

  /// Returns the bytes, and computes them first if they are pending.
  std::byte* data() {
    if (!ready()) evaluate();
    return memory_.data();
  }

  /// The pending work, or null if it has run or is running.
  Ref<const Work> pending_work();

  /// Makes the caller responsible for computing the block. Returns false if the block is ready or already claimed.
  /// `complete` or `abandon` must follow, and on the CPU both calls must be within one `ForkDelay`.
  bool claim();
  void complete(Memory memory);
  void abandon() { publish(State::pending); }

  /// Counts more readers of a pending block, which may have read it already or be about to.
  void add_use(int count = 1) {
    if (!ready()) uses_.fetch_add(count, std::memory_order_relaxed);
  }
  std::int64_t uses() const { return uses_.load(std::memory_order_relaxed); }

  /// How many of its holders are storages. A storage keeps its reference until `leave_storage` has returned.
  int storages() const { return storages_.load(std::memory_order_relaxed); }
  void enter_storage() {
    if (unique()) {
      storages_.store(1, std::memory_order_relaxed);
    } else {
      storages_.fetch_add(1, std::memory_order_relaxed);
    }
  }
  void leave_storage() {
    if (is_watched_.load(std::memory_order_acquire) || !unique()) leave_storage_slow();
  }

  Packings& packings() { return packings_; }

  /// Whether the last holder of this ready block may take its memory for something else.
  bool owns_memory() const { return memory_.owned(); }
  Memory take_memory() { return std::move(memory_); }

 private:
  friend struct DebuggerAccess;
  friend class WatchList;

  enum class State : int { ready, pending, running };

  void evaluate();
  void publish(State state);
  void leave_storage_slow();

  std::atomic<State> state_;
  SpinFlag work_lock_{0};
  /// The `process_generation` in which the block was claimed.
  std::uint8_t claimed_in_ = 0;
  std::atomic<bool> is_watched_{false};
  Packings packings_;
  std::atomic<int> storages_{0};
  Device device_;
  std::atomic<int> uses_{0};
  std::int64_t bytes_;
  Memory memory_;
  Ref<const Work> work_;
  ExternalMemory external_;
  Block* previous_watched_ = nullptr;
  Block* next_watched_ = nullptr;
};

/// The pending results that could come to keep far more memory alive than their own elements would take. The list holds
/// no references: a block is on it only while it is pending and some storage has it.
class WatchList {
 public:
  static void add(Block& block);
  static void remove(Block& block);

  /// Counts memory that no tensor has any more, but that something else, such as pending work, still holds.
  static void note_abandoned(std::int64_t bytes);

  /// Returns all the blocks if more than `bytes` have been abandoned since it last did, and otherwise none. A long list
  /// waits for more bytes, so that reviewing it costs less than filling that memory did.
  static PoolVector<Ref<Block>> due_after(std::int64_t bytes);
};

}  // namespace kiln::detail
