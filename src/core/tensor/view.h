// What a handle points to. A View reads a Storage, which holds a Block.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "core/dtype/dtype.h"
#include "core/memory/ref.h"
#include "core/quantization/scheme.h"
#include "core/shape/layout.h"
#include "core/storage/block.h"
#include "core/storage/storage.h"
#include "kiln/any_tensor.h"

namespace kiln::detail {

/// The base of autodiff's nodes, of which core knows nothing more.
class GraphNode : public RefCounted {};

/// A view does not change once a second handle can reach it, except that a module may freeze or replace a parameter.
struct View final : RefCounted {
  static constexpr bool is_deleted_directly = true;

  View(Ref<Storage> viewed, const Layout& its_layout, DType its_dtype)
      : storage(std::move(viewed)),
        layout(its_layout),
        count(layout.count()),
        contiguous_count(layout.contiguous_count()),
        dtype(its_dtype) {}
  /// Makes a row-major view. Building the layout in place saves a tenth of a tiny operation.
  View(Ref<Storage> viewed, const Shape& shape, DType its_dtype)
      : storage(std::move(viewed)),
        layout(row_major(shape)),
        count(count_of(shape)),
        contiguous_count(count > 0 ? count : layout.contiguous_count()),
        dtype(its_dtype) {}

  /// The conditions of `Storage::block` apply.
  Block& block() const { return *storage->block(); }
  std::int64_t stored_size() const { return element_size(dtype); }

  /// Whether the view has all the elements of its storage in order. No other thread may write while such a view is in
  /// use.
  bool is_whole() const { return is_whole_; }

  Ref<Storage> storage;
  const Layout layout;
  /// The results of the layout's functions of these names, which nearly every operation needs.
  const std::int64_t count;
  const std::int64_t contiguous_count;
  const DType dtype;
  /// Remembers that the layout does not overlap itself, which can take long to find out.
  mutable std::atomic<bool> has_distinct_elements{false};
  /// Whether a module that held the view has been given another in its place, which its optimizers must not miss.
  bool was_replaced = false;
  /// This is set if the dtype is qfloat.
  Ref<const QuantizationParameters> quantization;
  /// This is set if autodiff tracks the tensor.
  Ref<GraphNode> node;
  /// The node of a parameter while it is frozen, so that it is the same leaf again afterwards.
  Ref<GraphNode> frozen_node;

 private:
  const bool is_whole_ = contiguous_count * stored_size() == storage->bytes();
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
