// The gradients of views that select part of a tensor, at a cost in proportion to the part.
#pragma once

#include "core/shape/layout.h"
#include "kiln/any_tensor.h"

namespace kiln::detail {

/// Tracks `view`, whose elements are those of the tracked `x` at the row-major positions `part`.
AnyTensor record_part(AnyTensor view, const AnyTensor& x, const Layout& part);

/// Implements `GradientArithmetic::add_part`.
AnyTensor add_part(const AnyTensor& total, const Shape& shape, const AnyTensor& values, const Layout& part);

}  // namespace kiln::detail
