// Runs LAPACK on a batch, under Kiln's thread count.
#pragma once

#include <cstdint>

#include "core/function_ref.h"
#include "linalg/kernels/kernels.h"

namespace kiln::detail::linalg_kernels::lapack {

/// Throws `ShapeError` unless LAPACK's integers can count the elements of `a`'s matrices, and `elements` too, which is
/// the size of the largest other array that the routine needs.
void check_size(const char* operation, const Matrices& a, double elements = 0);

/// Calls `task` with the index of each matrix. A few large matrices go one after another, each on LAPACK's threads.
/// Otherwise Kiln's threads share them out, and LAPACK uses no threads of its own. `sides` counts right-hand sides.
void for_each_matrix(const Matrices& a, std::int64_t sides, FunctionRef<void(std::int64_t)> task);

}  // namespace kiln::detail::linalg_kernels::lapack
