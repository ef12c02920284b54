// The few ways of changing a tensor's elements.
#include "ops/tensor/writes.h"

#include "autodiff/graph.h"
#include "backend/backend.h"
#include "backend/op_info.h"
#include "core/same_device.h"
#include "fusion/fusion.h"
#include "fusion/tiny.h"
#include "kiln/tensor.h"
#include "ops/checks.h"
#include "ops/operators.h"

namespace kiln {
namespace detail {
namespace {

void check_written_value(const char* operation, const AnyTensor& x, const AnyTensor& value, const char* alternative) {
  check_same_device(operation, x.device(), value.device());
  if (value.kind() != x.kind() && (x.kind() != Complex || value.kind() != Float)) {
    fail<TypeError>("{}: {} into {}: the kinds differ; convert the value with to", operation, value.dtype(), x.dtype());
  }
  if (!broadcasts_to(value.shape(), x.shape())) {
    fail<ShapeError>("{}: {} into {}: the value does not broadcast to the tensor's shape", operation, value.shape(),
                     x.shape());
  }
  if (is_tracked(value)) {
    fail<GradientError>(
        "{}: the {} value is tracked, and a write would lose its gradient; use {}, or detach() the value", operation,
        value.shape(), alternative);
  }
}

constexpr const char* by_selecting = "x = where(mask, value, x)";

}  // namespace

void check_writable(const char* operation, const AnyTensor& x, const char* alternative) {
  const View& view = view_of(x);
  if (view.dtype == DType::qfloat) {
    fail<TypeError>("{}: a quantized tensor cannot be written to; write to dequantize(x) and quantize that", operation);
  }
  if (!view.has_distinct_elements.load(std::memory_order_relaxed) && view.layout.overlaps_itself()) {
    fail<ValueError>("{}: the view {} with strides {} overlaps itself, so it cannot be written to; clone it first",
                     operation, x.shape(), x.strides());
  }
  view.has_distinct_elements.store(true, std::memory_order_relaxed);
  if (view.storage->tracked && recording_enabled()) {
    fail<GradientError>(
        "{}: this {} tensor is tracked, or shares storage with one, and a write would falsify its gradient; "
        "write inside a NoGrad scope, or use {}",
        operation, x.shape(), alternative);
  }
}

void fill(const AnyTensor& x, const Scalar& value) {
  check_writable("fill", x, "x = full_like(x, value)");
  check_holds("fill", x.dtype(), value);
  fusion::write(x, value);
}

void update(Op op, const AnyTensor& x, const Operand& value) {
  const char* operation = name_of(op);
  const char* alternative = "the plain operator, as in x = x - y for x -= y";
  check_writable(operation, x, alternative);
  if (value.tensor != nullptr) check_written_value(operation, x, *value.tensor, alternative);
  if (value.tensor == nullptr) check_kind_holds(operation, x.dtype(), value.scalar);
  // Arithmetic within one floating dtype needs none of the further checks of `binary`.
  const DType dtype = view_of(x).dtype;
  const bool keeps_dtype = value.tensor == nullptr || view_of(*value.tensor).dtype == dtype;
  if (kind_of(dtype) == Float && takes(op, Float) && keeps_dtype && fusion::update_directly(op, x, value)) return;
  fusion::write(x, binary(op, x, value));
}

void write_element(const AnyTensor& x, std::int64_t position, const Scalar& value) {
  check_writable("element", x, by_selecting);
  const View& view = view_of(x);
  check_holds("element", view.dtype, value);
  if (is_complex(view.dtype)) return fusion::write(with_layout(x, {{}, {}, position}), value);
  const std::int64_t size = view.stored_size();
  const Bits element = to_bits(value, view.dtype);
  if (view.storage->try_store(position * size, size, element)) return;
  const Pin pin = fusion::pin_for_writing(x);
  backend_for(x.device()).upload(element.bytes, size, pin.data() + position * size);
}

void update_element(const AnyTensor& x, std::int64_t position, Op op, const Scalar& value) {
  check_writable("element", x, by_selecting);
  write_element(x, position, scalar_of(binary(op, with_layout(x, {{}, {}, position}), value)));
}

}  // namespace detail

void AnyTensor::assign(const AnyTensor& value) const {
  detail::check_writable("assign", *this, detail::by_selecting);
  detail::check_written_value("assign", *this, value, detail::by_selecting);
  detail::fusion::write(*this, detail::plain(value));
}

}  // namespace kiln
