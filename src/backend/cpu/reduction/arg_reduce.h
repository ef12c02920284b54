// argmax and argmin.
#pragma once

#include <cstddef>

#include "backend/backend.h"
#include "backend/cpu/elementwise/plan.h"

namespace kiln::detail::cpu {

/// Writes, as i64, where along the folded axis the plan's first NaN is, or else its first largest or smallest value.
void locate(bool largest, DType dtype, const Plan& plan, const Folding& folding, std::byte* out);

}  // namespace kiln::detail::cpu
