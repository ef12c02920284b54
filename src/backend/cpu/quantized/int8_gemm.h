// The exact product of two int8 matrices.
#pragma once

#include "backend/program.h"

namespace kiln::detail::cpu {

/// Multiplies `x` by the transpose of `weight`. `has_exact_product` holds for the two.
void int8_gemm(const Array& x, const Array& weight, float* out);

}  // namespace kiln::detail::cpu
