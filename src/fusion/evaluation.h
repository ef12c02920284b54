// The last stage of fusion: computing pending elements. `Expression::run` is defined beside this.
#pragma once

#include "fusion/expression.h"

namespace kiln::detail {

/// Converts the elements of `source` and writes them to `out`, which has its shape. It throws before it has written
/// any, or not at all.
void store_elements(const Argument& source, const Array& out, Device device);

/// The same for the real and imaginary parts of a contiguous complex array on the CPU, in one pass.
void store_pairs(std::span<const Argument, 2> parts, const Array& out);

}  // namespace kiln::detail
