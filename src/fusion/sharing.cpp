// Copies that share a block, and the writes that end the sharing.
#include "backend/backend.h"
#include "core/counters.h"
#include "core/same_device.h"
#include "fusion/fusion.h"
#include "fusion/lowering.h"
#include "fusion/observer.h"

namespace kiln::detail::fusion {
namespace {

/// A tensor over `block` with the dtype and quantization of `model`.
AnyTensor like(const View& model, Ref<Block> block, const Layout& layout) {
  AnyTensor result = tensor_over(std::move(block), layout, model.dtype);
  view_of(result).quantization = model.quantization;
  return result;
}

/// A row-major copy in a block that holds nothing else, made now.
AnyTensor copy_now(const AnyTensor& x) {
  const View& view = view_of(x);
  const AnyTensor result = allocated(x.shape(), view.dtype, x.device());
  if (x.size() > 0) {
    const ObserverScope unobserved(nullptr);
    store(x, array_of(result));
  }
  counters().bytes_copied += view_of(result).block().bytes();
  return like(view, view_of(result).storage->block, view_of(result).layout);
}

bool covers_its_block(const View& view) { return covers_in_order(view.block(), view.layout, view.dtype); }

}  // namespace

AnyTensor copy(const AnyTensor& x) {
  note_read(x);
  const View& view = view_of(x);
  if (view.storage->pinned() || is_small_part(view) || x.size() == 0) return copy_now(x);
  Layout layout = row_major(x.shape());
  if (view.layout.is_contiguous()) {
    layout.offset = view.layout.offset;
    return like(view, view.storage->block, layout);
  }
  const AnyTensor gathered = [&] {
    const ObserverScope unobserved(nullptr);
    return converted(x, x.shape(), view.dtype, x.device());
  }();
  return like(view, view_of(gathered).storage->block, layout);
}

AnyTensor snapshot(const AnyTensor& x) {
  note_read(x);
  const View& view = view_of(x);
  if (may_hold(view)) {
    view.block().add_use();
    return like(view, view.storage->block, view.layout);
  }
  Layout distinct = view.layout;
  for (int axis = 0; axis < distinct.rank(); ++axis) {
    if (distinct.strides[axis] == 0 && distinct.shape[axis] > 0) distinct.shape[axis] = 1;
  }
  const AnyTensor part = copy_now(with_layout(x, distinct));
  return with_layout(part, broadcast(view_of(part).layout, x.shape()));
}

void store(const AnyTensor& source, const Array& out) {
  note_read(source);
  const View& view = view_of(source);
  view.block().add_use();
  const Argument argument = Argument::of(view, broadcast(view.layout, out.layout.shape));
  Lowering(argument, out.dtype).launch([&](const Program& program) {
    launch_on(source.device(), out.layout.count()).run(program, out);
  });
}

std::byte* writable_memory(const AnyTensor& x) {
  const View& view = view_of(x);
  Ref<Block>& block = view.storage->block;
  if (!block->unique() || block->read_only()) {
    block = view_of(copy_now(with_layout(x, row_major({block->bytes() / view.stored_size()})))).storage->block;
  }
  return block->data();
}

void write(const AnyTensor& x, const Operand& value) {
  if (value.tensor != nullptr) check_same_device("write", x.device(), value.tensor->device());
  if (x.size() == 0) return;
  if (value.tensor != nullptr) note_read(*value.tensor);
  const ObserverScope unobserved(nullptr);
  const View& view = view_of(x);
  Storage& storage = *view.storage;

  // A write of everything needs nothing of the old block. The storage moves to one that is pending, which takes over
  // the old one's memory when it runs if it is by then the last holder.
  if (covers_its_block(view) && (!storage.pinned() || view.block().read_only())) {
    const View* source = value.tensor != nullptr ? &view_of(*value.tensor) : nullptr;
    const bool shareable = source != nullptr && source->dtype == view.dtype && source->layout.count() == x.size() &&
                           covers_its_block(*source) && may_hold(*source);
    storage.block = shareable ? source->storage->block
                              : view_of(converted(value, x.shape(), view.dtype, x.device())).storage->block;
    return;
  }

  AnyTensor source = value.tensor != nullptr ? *value.tensor : converted(value, {}, view.dtype, x.device());
  const Storage& from = *view_of(source).storage;
  if (from.block.get() == storage.block.get() || (from.pinned() && storage.pinned())) {
    source = copy_now(source);
  } else if (!storage.block->unique()) {
    source.eval();  // it may be the other holder
  }
  store(source, {writable_memory(x), view.layout, view.dtype});
}

}  // namespace kiln::detail::fusion
