// The handle's lifetime and properties.
#include "core/tensor/view.h"

#include "core/fail.h"
#include "core/quantization/grouping.h"
#include "core/shape/axes.h"

namespace kiln {

using detail::view_of;

AnyTensor::Tensor(const AnyTensor& other) noexcept : view_(other.view_) {
  if (view_ != nullptr) view_->retain();
}

[[gnu::flatten]] void AnyTensor::release() noexcept { detail::RefCounted::release(view_); }

const Shape& AnyTensor::shape() const& { return view_of(*this).layout.shape; }

const Strides& AnyTensor::strides() const& { return view_of(*this).layout.strides; }

std::int64_t AnyTensor::dim(std::int64_t axis) const { return shape()[detail::checked_axis("dim", axis, shape())]; }

std::int64_t AnyTensor::size() const { return view_of(*this).count; }

std::int64_t AnyTensor::byte_size() const {
  const detail::View& view = view_of(*this);
  return view.quantization ? detail::quantized_bytes(*view.quantization, view.layout)
                           : detail::bytes_for(shape(), dtype());
}

DType AnyTensor::dtype() const { return view_of(*this).dtype; }

Device AnyTensor::device() const { return view_of(*this).storage->device(); }

bool AnyTensor::is_contiguous() const { return view_of(*this).layout.is_contiguous(); }

bool AnyTensor::requires_grad() const { return static_cast<bool>(view_of(*this).node); }

AnyTensor AnyTensor::eval() const {
  const detail::View& view = view_of(*this);
  if (view.is_whole()) {
    view.block().data();
  } else {
    view.storage->read(false).block->data();
  }
  return *this;
}

void AnyTensor::check_type(int wanted_rank, Kind wanted_kind) const {
  if (wanted_rank != dynamic && wanted_rank != rank()) {
    detail::fail<ShapeError>("as: {} has rank {}, not {}", shape(), rank(), wanted_rank);
  }
  if (wanted_kind != kind()) detail::fail<TypeError>("as: {} is of kind {}, not {}", dtype(), kind(), wanted_kind);
}

namespace detail {

void throw_no_value() { fail<ValueError>("the tensor has no value: it was default-constructed or moved from"); }

void throw_vector_too_large(std::int64_t count) {
  try {
    fail<MemoryError>("to_vector: no memory for {} elements", count);
  } catch (const std::bad_alloc&) {
    throw_no_memory();
  }
}

AnyTensor with_layout(const AnyTensor& x, const Layout& layout) {
  const View& source = view_of(x);
  // An empty view has no first element, so keep its offset from leaving the block.
  if (layout.offset != 0 && layout.count() == 0) return with_layout(x, {layout.shape, layout.strides, 0});
  auto* view = new View(source.storage, layout, source.dtype);
  if (source.quantization) view->quantization = source.quantization;
  return Access::adopt(view);
}

std::int64_t bytes_for(const Shape& shape, DType dtype) {
  std::int64_t bytes = 0;
  if (__builtin_mul_overflow(count_of(shape), element_size(dtype), &bytes)) {
    fail<MemoryError>("allocate: {} of {}: the number of bytes overflows 64 bits", shape, dtype);
  }
  return bytes;
}

}  // namespace detail
}  // namespace kiln
