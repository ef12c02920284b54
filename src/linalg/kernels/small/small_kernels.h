// Kiln's own kernels for small real matrices. Each lane of a vector holds an element of another matrix of the batch.
//
// Lanes never meet, so a matrix's result does not depend on its neighbours, on its place or on the number of threads.
#pragma once

#include "linalg/kernels/methods.h"

namespace kiln::detail::linalg_kernels::small {

/// A lone matrix costs as much as a whole vector of them. At these sizes, that is up to twice what LAPACK would take,
/// while a batch takes a fraction of LAPACK's time.
inline constexpr std::int64_t max_elements = 256;
inline constexpr std::int64_t max_side = 32;
inline constexpr std::int64_t max_right_hand_sides = 64;

inline bool takes(const Matrices& a, std::int64_t right_hand_sides) {
  return kind_of(a.dtype) == Float && a.rows <= max_side && a.columns <= max_side &&
         a.rows * a.columns <= max_elements && right_hand_sides <= max_right_hand_sides;
}

/// Those of the current instruction set, for f32 or f64.
const Methods& methods(DType dtype);

}  // namespace kiln::detail::linalg_kernels::small
