// Selecting elements and adding them back, each of which is the other's gradient.
#pragma once

#include "core/layout.h"
#include "kiln/any_tensor.h"

namespace kiln::detail {

/// Zeros of `shape`, with `values` added at the row-major positions that `part` gives them.
AnyTensor spread(const AnyTensor& values, const Shape& shape, const Layout& part);

/// Zeros of `shape`, with each of `values` added where `gather` would find it. The indices are i64, and in range.
AnyTensor scatter_sum(const AnyTensor& values, const Shape& shape, int axis, const AnyTensor& indices);

/// `gather` for such indices, of which negative ones count from the end.
AnyTensor gather_unchecked(const AnyTensor& x, int axis, const AnyTensor& indices);

}  // namespace kiln::detail
