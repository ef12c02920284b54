// argmax and argmin.
#pragma once

#include <cstddef>

#include "backend/backend.h"
#include "backend/cpu/elementwise/bound_loop.h"

namespace kiln::detail::cpu {

/// Writes, as i64, where along the reduced axis the loop's first NaN is, or else its first largest or smallest value.
void arg_reduce(bool largest, DType dtype, const BoundLoop& loop, const ReductionDims& dims, std::byte* out);

}  // namespace kiln::detail::cpu
