// Checking tensors of indices.
#pragma once

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// `indices` as i64. Throws `IndexError` unless each is within `axis` of `shape`, if `from_end` counting back too.
AnyTensor checked_indices(const char* operation, const AnyTensor& indices, const Shape& shape, int axis, bool from_end);

}  // namespace kiln::detail
