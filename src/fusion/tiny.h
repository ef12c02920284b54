// Operations on so few elements that recording and lowering them would cost more than computing them.
#pragma once

#include <cstdint>
#include <span>

#include "fusion/fusion.h"
#include "fusion/limits.h"

namespace kiln::detail::fusion {

/// A GPU's launch costs more than deferring, whatever the size.
inline bool is_tiny(std::int64_t count, Device device) {
  return count <= tiny_elements && device.type() == DeviceType::cpu;
}

inline bool is_tiny_float(const View& view) {
  return view.count > 0 && is_tiny(view.count, view.storage->device()) &&
         (view.dtype == DType::f32 || view.dtype == DType::f64);
}

// The functions below need no expression and no program. Each does nothing, and returns false or no tensor, unless its
// result is tiny and its operands are ready and not quantized. Their results have the same bits as the general path's.

/// `elementwise`, for a result of `count` elements that is known to be tiny, once the operands' reads have been noted.
AnyTensor apply_directly(const Signature& signature, std::span<const Operand> operands, std::int64_t count);

/// The commonest case, which needs none of the checks that would take longer than the operation. `op` takes floats, and
/// the first tensor is a tiny float. Any other must have its dtype, and one of them must have the result's shape.
AnyTensor apply_to_floats(Op op, const AnyTensor& x);
AnyTensor apply_to_floats(Op op, const Operand& a, const Operand& b);

/// `store`, once the read has been noted.
bool store_directly(const AnyTensor& source, const Array& out);

/// Overwrites `x` with `op(x, value)`, if that needs no copy of `x`. `value` is a number, or has the dtype of `x`.
bool update_directly(Op op, const AnyTensor& x, const Operand& value);

/// The product of matrices or vectors whose inner sizes agree, if both are f32 or both are f64.
AnyTensor multiply_directly(const AnyTensor& a, const AnyTensor& b);

}  // namespace kiln::detail::fusion
