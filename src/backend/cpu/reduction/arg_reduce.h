// argmax and argmin.
#pragma once

#include <cstddef>

#include "backend/backend.h"
#include "backend/cpu/elementwise/plan.h"

namespace kiln::detail::cpu {

/// Writes, as i64, where along the reduced axis the plan's first NaN is, or else its first largest or smallest value.
void arg_reduce(bool largest, DType dtype, const Plan& plan, const ReductionDims& dims, std::byte* out);

}  // namespace kiln::detail::cpu
