// Independent copies: in any dtype, on any device, tracked or not.
#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "kiln/quantization.h"
#include "kiln/tensor.h"
#include "ops/checks.h"
#include "ops/operators.h"
#include "ops/quantization/packing.h"
#include "ops/transfer.h"

namespace kiln {
namespace detail {
namespace {

// The backward pass converts every gradient to its tensor's dtype.
AnyTensor recorded_as_copy(AnyTensor result, const AnyTensor& x) {
  if (!is_tracked(x) || !has_gradients(result.kind())) return result;
  return record(
      std::move(result), {&x}, Keeps::captures, [](const Backward& step) { return step.gradient; }, Takes::unrounded);
}

}  // namespace

AnyTensor convert(const AnyTensor& x, Kind kind, std::optional<DType> dtype) {
  if (kind == x.kind() && dtype == x.dtype()) return x.clone();
  if (kind == Complex && x.kind() == Float) return x.to(checked_dtype("to", dtype, kind, complex_dtype(x.dtype())));
  return x.to(checked_dtype("to", dtype, kind, x.kind() == kind ? plain_dtype(x.dtype()) : default_dtype(kind)));
}

}  // namespace detail

AnyTensor AnyTensor::clone() const { return detail::recorded_as_copy(detach(), *this); }

AnyTensor AnyTensor::detach() const {
  return dtype() == DType::qfloat ? detail::quantized_copy(*this) : detail::fusion::copy(*this);
}

AnyTensor AnyTensor::to(DType target) const {
  if (target == dtype()) return clone();
  detail::checked_dtype("to", target, kind_of(target));
  if (kind() == Complex && kind_of(target) != Complex) {
    detail::fail<TypeError>("to: {} to {} would drop the imaginary parts; take real(z) or abs(z)", dtype(), target);
  }
  if (dtype() == DType::qfloat) return detail::in_dtype(detail::dequantize(*this), target);
  return detail::recorded_as_copy(detail::fusion::converted(*this, shape(), target, device()), *this);
}

AnyTensor AnyTensor::to(Device device) const {
  if (device == this->device()) return clone();
  if (dtype() == DType::qfloat) {
    const std::optional<detail::QuantizedParts> parts = detail::parts_of(*this);
    if (!parts) return detail::dequantize(*this).to(device);
    return detail::assembled({parts->scheme, parts->shape, detail::transferred(device, parts->packed),
                              detail::transferred(device, parts->scales),
                              detail::transferred(device, parts->zero_points)});
  }
  AnyTensor result = detail::transferred(device, *this);
  if (!detail::is_tracked(*this)) return result;
  return detail::record(std::move(result), {this}, detail::Keeps::captures,
                        [source = this->device()](const detail::Backward& step) { return step.gradient.to(source); });
}

AnyTensor AnyTensor::require_grad() const {
  if (!detail::has_gradients(kind()))
    detail::fail<TypeError>("require_grad: only Float and Complex tensors have gradients, and this is {}", dtype());
  // A leaf is read many times, and should not keep what it was computed from. Initial weights wait for their first use,
  // since they are often replaced before it.
  AnyTensor leaf = detail::plain(*this).detach();
  if (detail::fusion::takes_no_memory(leaf)) {
    detail::fusion::keep(leaf);
  } else {
    leaf.eval();
  }
  auto node = detail::make_ref<detail::Node>(leaf, nullptr, detail::Keeps::nothing);
  return detail::attached(std::move(leaf), std::move(node));
}

}  // namespace kiln
