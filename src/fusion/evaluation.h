// The last stage of fusion: computing pending elements. `Expression::run` is defined beside this.
#pragma once

#include "fusion/expression.h"

namespace kiln::detail {

/// Converts the elements of `source` and writes them to `out`, which has its shape. It throws before it has written
/// any, or not at all.
void store_elements(const Argument& source, const Array& out, Device device);

}  // namespace kiln::detail
