// Copy-on-write: copies that share a block, and the writes that end the sharing.
#include <optional>

#include "backend/backend.h"
#include "core/counters.h"
#include "core/same_device.h"
#include "fusion/complex.h"
#include "fusion/evaluation.h"
#include "fusion/fusion.h"
#include "fusion/limits.h"
#include "fusion/observer.h"
#include "fusion/tiny.h"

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
    const ContextScope unobserved(current_context.observer, nullptr);
    store(x, array_of(result));
  }
  counters().bytes_copied += view_of(result).block().bytes();
  return like(view, view_of(result).storage->block(), view_of(result).layout);
}

/// Copies the bytes of `block`, which are elements of `dtype`, to a new block.
Ref<Block> copy_of_block(const Ref<Block>& block, DType dtype) {
  const ContextScope unobserved(current_context.observer, nullptr);
  return view_of(copy_now(row_major_over(block, {block->bytes() / element_size(dtype)}, dtype))).storage->block();
}

/// Whether a copy of the contiguous `view` should share `block`. Sharing keeps the whole block alive for good, and its
/// inputs too if it is pending, whereas a pending copy is evaluated once it keeps too much.
bool is_worth_sharing(const View& view, const Block& block) {
  if (view.is_whole() || view.dtype == DType::qfloat) return true;
  return block.ready() && block.bytes() <= retention_factor * view.layout.count() * view.stored_size();
}

/// `value` as a whole tensor like `x`, whose block may be shared.
AnyTensor as_replacement(const AnyTensor& x, const Operand& value) {
  if (value.tensor != nullptr) {
    const View& source = view_of(*value.tensor);
    const bool fits = source.dtype == x.dtype() && source.layout.count() == x.size() && source.is_whole();
    if (fits && !source.storage->pinned()) return *value.tensor;
  }
  return converted(value, x.shape(), x.dtype(), x.device());
}

/// The parts of a block of `count` elements that `layout` leaves out. It gives nothing unless `layout` goes through the
/// block in order, as a slice does.
std::optional<PoolVector<Layout>> gaps_of(const Layout& layout, std::int64_t count) {
  PoolVector<Layout> gaps;
  Layout outer = coalesced(layout);
  // Each index of an axis but the last is followed by a gap, which begins where the later axes end.
  std::int64_t extent = 1;
  for (int axis = outer.rank() - 1; axis >= 0; --axis) {
    const std::int64_t stride = outer.strides[axis];
    if (stride < extent) return std::nullopt;
    Layout gap = {{}, {}, outer.offset + extent};
    for (int earlier = 0; earlier <= axis; ++earlier)
      gap.add_axis(outer.shape[earlier] - (earlier == axis ? 1 : 0), outer.strides[earlier]);
    if (stride > extent) {
      // A layout has no room for a ninth axis.
      if (gap.rank() == max_rank) return std::nullopt;
      gap.add_axis(stride - extent, 1);
      gaps.push_back(gap);
    }
    extent += (outer.shape[axis] - 1) * stride;
  }
  gaps.push_back({{outer.offset}, {1}, 0});
  gaps.push_back({{count - outer.offset - extent}, {1}, outer.offset + extent});
  std::erase_if(gaps, [](const Layout& gap) { return gap.count() == 0; });
  return gaps;
}

/// Writes most of a block that `source` or something else still reads. The values go straight to the storage's new
/// block, and only the rest is copied there, so that a stencil which is assigned to its own grid is one pass. Returns
/// false, and does nothing, if the write is of another kind.
bool write_to_new_block(const AnyTensor& x, const AnyTensor& source) {
  const View& view = view_of(x);
  const std::int64_t count = view.storage->bytes() / view.stored_size();
  if (is_tiny(x.size(), x.device()) || 2 * x.size() < count || view.storage->pinned()) return false;
  const bool reads_itself = view_of(source).storage.get() == view.storage.get();
  if (!reads_itself && view.storage->is_sole_holder()) return false;
  const std::optional<PoolVector<Layout>> gaps = gaps_of(view.layout, count);
  if (!gaps) return false;

  const AnyTensor values = reads_itself ? snapshot(source) : source;
  bool is_written = false;
  const Pin pin(view.storage, [&](const Ref<Block>& old) {
    Ref<Block> fresh = make_ref<Block>(backend_for(x.device()).allocate(old->bytes()), x.device());
    for (const Layout& gap : *gaps) store(tensor_over(old, gap, view.dtype), {fresh->data(), gap, view.dtype});
    store(values, {fresh->data(), view.layout, view.dtype});
    counters().bytes_copied += (count - x.size()) * view.stored_size();
    is_written = true;
    return fresh;
  });
  // The other holders may have gone meanwhile.
  if (!is_written) store(values, {pin.data(), view.layout, view.dtype});
  return true;
}

}  // namespace

bool is_small_part(const View& view) {
  return view.layout.distinct_count() < view.storage->bytes() / view.stored_size() / small_part_divisor;
}

Contents contents_of(const View& view) {
  if (view.is_whole()) return {view.storage->block(), !view.storage->pinned()};
  // A reader costs a block nothing if no write could happen in place anyway.
  return view.storage->read(view.dtype == DType::qfloat || !is_small_part(view));
}

Ref<Block> contents_for_call(const View& view) {
  return view.is_whole() ? view.storage->block() : view.storage->read(false).block;
}

AnyTensor stable_view(const AnyTensor& x) {
  if (!x.has_value()) return x;
  const View& view = view_of(x);
  if (view.dtype == DType::qfloat || view.is_whole()) return x;
  note_read(x);
  x.eval();
  AnyTensor result = like(view, contents_of(view).block, view.layout);
  view_of(result).node = view.node;
  return result;
}

AnyTensor copy(const AnyTensor& x) {
  note_read(x);
  const View& view = view_of(x);
  if (view.storage->pinned() || is_small_part(view) || x.size() == 0) return copy_now(x);
  Layout layout = row_major(x.shape());
  if (view.layout.is_contiguous()) {
    Contents contents = contents_of(view);
    if (!contents.may_keep) return copy_now(x);
    if (is_worth_sharing(view, *contents.block)) {
      layout.offset = view.layout.offset;
      return like(view, std::move(contents.block), layout);
    }
  }
  const AnyTensor gathered = [&] {
    const ContextScope unobserved(current_context.observer, nullptr);
    return converted(x, x.shape(), view.dtype, x.device());
  }();
  return like(view, view_of(gathered).storage->block(), layout);
}

AnyTensor snapshot(const AnyTensor& x) {
  note_read(x);
  const View& view = view_of(x);
  if (Contents contents = contents_of(view); contents.may_keep) {
    contents.block->add_use();
    return like(view, std::move(contents.block), view.layout);
  }
  // The positions of a quantized tensor also choose its scales, so they must stay as they are.
  if (view.dtype == DType::qfloat) return like(view, copy_of_block(view.storage->block(), DType::u8), view.layout);
  Layout distinct = view.layout;
  for (int axis = 0; axis < distinct.rank(); ++axis) {
    if (distinct.strides[axis] == 0 && distinct.shape[axis] > 0) distinct.shape[axis] = 1;
  }
  const AnyTensor part = copy_now(with_layout(x, distinct));
  return with_layout(part, broadcast(view_of(part).layout, x.shape()));
}

void store(const AnyTensor& source, const Array& out) {
  if (is_complex(out.dtype)) [[unlikely]] {
    return store_by_parts(source, out);
  }
  check_real(source);
  note_read(source);
  if (store_directly(source, out)) return;
  const View& view = view_of(source);
  const Argument argument = Argument::of(view, contents_for_call(view), broadcast(view.layout, out.layout.shape));
  argument.block->add_use();
  store_elements(argument, out, source.device());
}

Pin pin_for_writing(const AnyTensor& x) {
  const View& view = view_of(x);
  return {view.storage, [&](const Ref<Block>& block) { return copy_of_block(block, real_dtype(view.dtype)); }};
}

bool may_overwrite(const AnyTensor& x) {
  const View& view = view_of(x);
  if (view.dtype == DType::qfloat || !view.is_whole() || view.storage->pinned()) return false;
  if (!view.storage->is_sole_holder()) return false;
  view.block().packings().drop();
  return true;
}

void write(const AnyTensor& x, const Operand& value) {
  if (value.tensor != nullptr) check_same_device("write", x.device(), value.tensor->device());
  if (x.size() == 0) return;
  if (value.tensor != nullptr) note_read(*value.tensor);
  const ContextScope unobserved(current_context.observer, nullptr);
  const View& view = view_of(x);
  Storage& storage = *view.storage;

  // A write of everything needs nothing of the old block. The storage moves to one that is pending, which takes over
  // the old one's memory when it runs if it is by then the last holder.
  if (view.is_whole() && (!storage.pinned() || view.block().read_only())) {
    return storage.replace(view_of(as_replacement(x, value)).storage->block());
  }

  AnyTensor source = value.tensor != nullptr ? *value.tensor : converted(value, {}, view.dtype, x.device());
  if (write_to_new_block(x, source)) return;
  const Storage& from = *view_of(source).storage;
  if (&from == &storage || (from.pinned() && storage.pinned())) {
    source = copy_now(source);
  } else if (!storage.is_sole_holder()) {
    source.eval();  // it may be the other holder
  }
  const Pin pin = pin_for_writing(x);
  store(source, {pin.data(), view.layout, view.dtype});
}

}  // namespace kiln::detail::fusion
