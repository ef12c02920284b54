// Block kernels of the functions that are approximated rather than rounded exactly. docs/accuracy.md has their bounds.
#pragma once

#include "backend/cpu/elementwise/block_kernels.h"

namespace kiln::detail::cpu {

/// For f32 or f64, on the current target. Null for another operation.
BlockKernel transcendental_kernel(Op op, DType dtype);

/// For the f64 functions that have no vector form: one call of the C library for each element.
BlockKernel c_library_kernel(Op op);

}  // namespace kiln::detail::cpu
