// Checking tensors of indices, and the values that go with them.
#pragma once

#include <optional>

#include "kiln/indexing.h"
#include "ops/indexing/selection.h"

namespace kiln::detail {

/// `indices` as i64. Throws `IndexError` unless each is within `axis` of `shape`. `from_end` allows negative ones.
AnyTensor checked_indices(const char* operation, const AnyTensor& indices, const Shape& shape, int axis, bool from_end);

/// Throws `TypeError` for values of another kind than `x`, and `ValueError` for an integer outside its range.
void check_storable(const char* operation, const AnyTensor& x, const Operand& values);

/// `values`, a number or a tensor that must have `shape`, as a tensor of that shape and of the plain dtype of `x`.
AnyTensor scattered_slices(const char* operation, const AnyTensor& x, const AnyTensor& indices, const Operand& values,
                           const Shape& shape);

/// Chooses to change `x` in place if nothing else refers to its memory, once `indices` and `values` no longer do.
Destination destination_for(const AnyTensor& x, const AnyTensor* indices, const Operand& values);

/// `result`, once the tensor that it was made from has been dropped.
inline AnyTensor in_place_of(AnyTensor& x, AnyTensor result) {
  x = AnyTensor();
  return result;
}

/// The back end's name for `mode`, which must suit a tensor of `dtype`.
std::optional<Op> combining_op(const char* operation, ScatterMode mode, DType dtype);

}  // namespace kiln::detail
