// Independent copies: in the same dtype or another, tracked or not.
#include "autodiff/graph.h"
#include "fusion/fusion.h"
#include "kiln/quantization.h"
#include "kiln/tensor.h"
#include "ops/checks.h"
#include "ops/operators.h"
#include "ops/quantization/packing.h"

namespace kiln {
namespace detail {
namespace {

// The backward pass converts every gradient to its tensor's dtype.
AnyTensor recorded_as_copy(AnyTensor result, const AnyTensor& x) {
  if (!is_tracked(x) || result.kind() != Float) return result;
  return record(
      std::move(result), {&x}, Keeps::captures, [](const Backward& step) { return step.gradient; }, Takes::unrounded);
}

}  // namespace

AnyTensor convert(const AnyTensor& x, Kind kind, std::optional<DType> dtype) {
  if (kind == x.kind() && dtype == x.dtype()) return x.clone();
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
  if (dtype() == DType::qfloat) return detail::in_dtype(detail::dequantize(*this), target);
  return detail::recorded_as_copy(detail::fusion::converted(*this, shape(), target, device()), *this);
}

AnyTensor AnyTensor::require_grad() const {
  if (kind() != Float)
    detail::fail<TypeError>("require_grad: only Float tensors have gradients, and this is {}", dtype());
  // A leaf is read many times, and should not keep what it was computed from.
  AnyTensor leaf = detail::plain(*this).detach().eval();
  auto node = detail::make_ref<detail::Node>(leaf, nullptr, detail::Keeps::nothing);
  return detail::attached(std::move(leaf), std::move(node));
}

}  // namespace kiln
