// Reading a tensor's elements: x(i, j), item and to_vector.
#include <cstring>
#include <ostream>
#include <string>

#include "autodiff/graph.h"
#include "backend/backend.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "kiln/tensor.h"
#include "ops/checks.h"
#include "ops/operators.h"
#include "ops/transfer.h"

namespace kiln {
namespace detail {

std::int64_t element_offset(const AnyTensor& x, std::initializer_list<Size> indices) {
  const Layout& layout = view_of(x).layout;
  if (indices.size() != layout.shape.size()) {
    fail<ShapeError>("element: {} indices for {}, which has {} axes", indices.size(), layout.shape, layout.rank());
  }
  std::int64_t position = layout.offset;
  int axis = 0;
  for (const Size index : indices) {
    position += checked_index("element", index, layout.shape, axis) * layout.strides[axis];
    ++axis;
  }
  return position;
}

Scalar read_element(const AnyTensor& x, std::int64_t position) {
  if (current_context.observer != nullptr) note_read(with_layout(x, {{}, {}, position}));
  const View& view = view_of(x);
  if (view.quantization) return scalar_of(plain(with_layout(x, {{}, {}, position})));
  const std::int64_t size = view.stored_size();
  if (const std::optional<Scalar> element = view.storage->load(position * size, view.dtype)) return *element;
  const Contents contents = view.storage->read(false);
  Bits copy = {};
  backend_for(x.device()).download(contents.block->data() + position * size, size, copy.bytes);
  return load_scalar(copy.bytes, view.dtype);
}

void check_untracked_element(const AnyTensor& x, const Indices& indices) {
  if (!is_tracked(x)) return;
  std::string list;
  for (const std::int64_t index : indices) list += (list.empty() ? "" : ", ") + std::to_string(index);
  fail<GradientError>(
      "element: this {0} tensor x is tracked, but x({1}) is a plain number and would lose its gradient; use "
      "x.slice({1}) to keep it, or double(x({1})) to drop it",
      x.shape(), list);
}

std::ostream& write_integer(std::ostream& stream, const Scalar& value) {
  return value.dtype() == DType::u64 ? stream << value.as<std::uint64_t>() : stream << value.as<std::int64_t>();
}

Scalar scalar_of(const AnyTensor& x) { return read_element(x, view_of(x).layout.offset); }

}  // namespace detail

AnyTensor::operator bool() const { return detail::bool_operand("operator bool", *this).item<bool>(); }

void AnyTensor::read_item(DType target, void* destination) const {
  if (size() != 1) detail::fail<ShapeError>("item: {} has {} elements, not one", shape(), size());
  // Only a conversion from a float to an integer needs the kernels' care for values out of range.
  if (kind() == Float && kind_of(target) == Int) return read_all(target, destination);
  const detail::Bits bits = detail::to_bits(detail::scalar_of(*this), target);
  std::memcpy(destination, bits.bytes, static_cast<std::size_t>(detail::element_size(target)));
}

void AnyTensor::read_all(DType target, void* destination) const {
  if (size() == 0) return;
  // Evaluating keeps the elements for the next reader, which is not worth it for a few among many.
  if (detail::fusion::contents_of(detail::view_of(*this)).may_keep) eval();
  detail::read_to_host(detail::plain(*this), target, static_cast<std::byte*>(destination));
}

}  // namespace kiln
