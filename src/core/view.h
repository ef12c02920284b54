// What a handle points to. A View reads a Storage, which holds a Block.
#pragma once

#include <atomic>
#include <utility>

#include "core/block.h"
#include "core/dtype.h"
#include "core/layout.h"
#include "core/ref.h"
#include "core/scheme.h"
#include "kiln/any_tensor.h"

namespace kiln::detail {

/// The identity that a tensor shares with its copies and views. A write to a block that has other holders moves the
/// storage to a fresh one, so the views see the write and those holders do not.
struct Storage final : RefCounted {
  explicit Storage(Ref<Block> first) : block(std::move(first)) {}

  /// Whether its bytes can change without Kiln's knowledge. Nothing else may then keep its block beyond one call.
  bool pinned() const { return pins.load(std::memory_order_acquire) > 0 || block->shared(); }

  Ref<Block> block;
  /// The number of writable buffers.
  std::atomic<int> pins{0};
  /// Whether some view of it is tracked.
  bool tracked = false;
};

/// The base of autodiff's nodes, of which core knows nothing more.
class GraphNode : public RefCounted {};

/// It does not change once a second handle can reach it.
struct View final : RefCounted {
  View(Ref<Storage> viewed, const Layout& its_layout, DType its_dtype)
      : storage(std::move(viewed)), layout(its_layout), dtype(its_dtype) {}
  /// Row-major. Building the layout in place saves a tenth of a tiny operation.
  View(Ref<Storage> viewed, const Shape& shape, DType its_dtype)
      : storage(std::move(viewed)), layout(row_major(shape)), dtype(its_dtype) {}

  Block& block() const { return *storage->block; }
  std::int64_t stored_size() const { return element_size(dtype); }

  Ref<Storage> storage;
  Layout layout;
  DType dtype;
  /// Remembers that the layout does not overlap itself, which can take long to find out.
  mutable std::atomic<bool> has_distinct_elements{false};
  /// Set if the dtype is qfloat.
  Ref<const QuantizationParameters> quantization;
  /// Set if it is tracked.
  Ref<GraphNode> node;
};

[[noreturn]] void throw_no_value();

inline View& view_of(const AnyTensor& x) {
  View* view = Access::view(x);
  if (view == nullptr) throw_no_value();
  return *view;
}

/// An untracked view of the storage of `x`, with its dtype and quantization.
AnyTensor with_layout(const AnyTensor& x, const Layout& layout);

/// The bytes of a row-major tensor of a valid shape. Throws `MemoryError` if that overflows.
std::int64_t bytes_for(const Shape& shape, DType dtype);

}  // namespace kiln::detail
