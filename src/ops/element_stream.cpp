// Reads a tensor in row-major order, a bounded piece at a time.
#include "ops/element_stream.h"

#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "ops/operators.h"
#include "ops/transfer.h"

namespace kiln::detail {
namespace {

/// The largest box of at most `most` elements that goes on from element `done` of `whole`, where such a box ended.
Layout next_box(const Layout& whole, std::int64_t done, std::int64_t most) {
  Layout box = whole;
  for (int axis = whole.rank() - 1; axis >= 0; --axis) {
    const std::int64_t size = whole.shape[axis];
    const std::int64_t index = done % size;
    done /= size;
    box.offset += index * whole.strides[axis];
    box.shape[axis] = std::min(most, size - index);
    most = box.shape[axis] == size ? most / size : 1;
  }
  return box;
}

}  // namespace

std::span<const std::byte> ElementStream::next() {
  const View& view = view_of(tensor_);
  const std::int64_t size = element_size(dtype_);
  const std::int64_t left = view.layout.count() - done_;
  if (left == 0) return {};
  const std::int64_t most = std::min(left, piece_bytes / size);

  block_ = fusion::contents_for_call(view);
  if (view.dtype == dtype_ && block_->ready() && view.layout.is_contiguous() && tensor_.device() == Device::cpu()) {
    const std::int64_t first = view.layout.offset + std::exchange(done_, done_ + most);
    note_read(tensor_);
    return {block_->data() + first * size, static_cast<std::size_t>(most * size)};
  }

  if (buffer_.data() == nullptr) buffer_ = allocate_host(most * size);
  const Layout box = next_box(view.layout, done_, most);
  read_to_host(plain(with_layout(tensor_, box)), dtype_, buffer_.data());
  // If each piece counted as a reader, the engine would soon write out all of a pending tensor, and keep it.
  block_->add_use(-1);
  done_ += box.count();
  return {buffer_.data(), static_cast<std::size_t>(box.count() * size)};
}

}  // namespace kiln::detail
