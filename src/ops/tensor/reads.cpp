// Reading a tensor's elements: x(i, j), item and to_vector.
#include <ostream>
#include <string>

#include "autodiff/graph.h"
#include "backend/backend.h"
#include "fusion/complex.h"
#include "fusion/fusion.h"
#include "fusion/observer.h"
#include "kiln/tensor.h"
#include "ops/checks.h"
#include "ops/operators.h"
#include "ops/transfer.h"

namespace kiln {
namespace detail {
namespace {

/// Copies an element that is in the host's memory as it is, unless the read must be observed.
bool try_load(const View& view, std::int64_t position, Bits& element) {
  return current_context.observer == nullptr && view.dtype != DType::qfloat && !is_complex(view.dtype) &&
         view.storage->try_load(position * view.stored_size(), view.stored_size(), element);
}

/// Reads an element that may be observed, quantized, complex, pending or on a GPU.
[[gnu::noinline]] Scalar fetch_element(const AnyTensor& x, std::int64_t position) {
  if (current_context.observer != nullptr) note_read(with_layout(x, {{}, {}, position}));
  const View& view = view_of(x);
  if (view.quantization) return scalar_of(plain(with_layout(x, {{}, {}, position})));
  if (is_complex(view.dtype)) {
    const AnyTensor element = with_layout(x, {{}, {}, position});
    return std::complex(scalar_of(fusion::part_view(element, 0)).as<double>(),
                        scalar_of(fusion::part_view(element, 1)).as<double>());
  }
  const std::int64_t size = view.stored_size();
  const Contents contents = view.storage->read(false);
  Bits copy = {};
  backend_for(x.device()).download(contents.block->data() + position * size, size, copy.bytes);
  return load_scalar(copy.bytes, view.dtype);
}

}  // namespace

std::int64_t element_offset(const AnyTensor& x, std::initializer_list<Size> indices) {
  const Layout& layout = view_of(x).layout;
  if (indices.size() != layout.shape.size()) {
    fail<ShapeError>("element: {} indices for {}, which has {} axes", indices.size(), layout.shape, layout.rank());
  }
  std::int64_t position = layout.offset;
  int axis = 0;
  for (const Size index : indices) {
    position += checked_index("element", index, layout.shape, axis) * layout.strides.data()[axis];
    ++axis;
  }
  return position;
}

Scalar read_element(const AnyTensor& x, std::int64_t position) {
  const View& view = view_of(x);
  Bits element;
  return try_load(view, position, element) ? load_scalar(element.bytes, view.dtype) : fetch_element(x, position);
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
  const detail::View& view = detail::view_of(*this);
  if (view.count != 1) detail::fail<ShapeError>("item: {} has {} elements, not one", shape(), view.count);
  // Only a conversion from a float to an integer needs the kernels' care for values out of range.
  if (kind_of(view.dtype) == Float && kind_of(target) == Int) return read_all(target, destination);
  if (detail::is_complex(view.dtype) || detail::is_complex(target)) return read_all(target, destination);
  detail::Bits bits;
  if (target != view.dtype || !detail::try_load(view, view.layout.offset, bits)) {
    bits = detail::to_bits(detail::scalar_of(*this), target);
  }
  detail::copy_element(bits.bytes, detail::element_size(target), destination);
}

void AnyTensor::read_all(DType target, void* destination) const {
  if (kind() == Complex && kind_of(target) != Complex) {
    detail::fail<TypeError>("reading {} as {} would drop the imaginary parts; ask for a std::complex", dtype(), target);
  }
  if (size() == 0) return;
  // Evaluating keeps the elements for the next reader, which is not worth it for a few among many.
  if (detail::fusion::contents_of(detail::view_of(*this)).may_keep) eval();
  detail::read_to_host(detail::plain(*this), target, static_cast<std::byte*>(destination));
}

}  // namespace kiln
