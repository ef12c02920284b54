// Block kernels of the functions that are approximated rather than rounded exactly. docs/accuracy.md has their bounds.
#pragma once

#include "backend/cpu/kernels/kernels.h"

namespace kiln::detail::cpu {

/// One call of the C library for each element of f32 or f64. Null for another operation.
BlockKernel c_library_kernel(Op op, DType dtype);

}  // namespace kiln::detail::cpu
