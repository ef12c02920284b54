// Triangular systems, as other operations and gradient rules solve them.
#pragma once

#include "linalg/call.h"

namespace kiln::detail::matrices {

inline constexpr linalg_kernels::Triangle lower_part = {.upper = false};
inline constexpr linalg_kernels::Triangle unit_lower_part = {.upper = false, .unit = true};
inline constexpr linalg_kernels::Triangle upper_part = {.upper = true};

/// Whether a system has the matrix itself or its conjugate transpose.
enum class Taken : bool { as_is, adjoint };

inline Taken opposite(Taken taken) { return taken == Taken::as_is ? Taken::adjoint : Taken::as_is; }

inline linalg_kernels::Transpose transpose_for(Taken taken) {
  return taken == Taken::as_is ? linalg_kernels::Transpose::no : linalg_kernels::Transpose::conjugate;
}

/// The gradient of the matrix of a system, from its solution and the gradient of its right-hand side.
AnyTensor system_gradient(Taken taken, const AnyTensor& solution, const AnyTensor& of_side);

/// Solves for operands of one dtype and batch. A singular matrix is refused by `call`, or without one gives NaN.
AnyTensor substituted(const AnyTensor& a, linalg_kernels::Triangle part, Taken taken, const AnyTensor& b,
                      const Call* call = nullptr);

/// `x u^-H`, for the upper triangle of `u`. If the last column of `x` is always zero, so that `x` `ends_in_zeros`, the
/// last pivot has no effect, and may be zero.
AnyTensor over_adjoint_of_upper(const AnyTensor& x, const AnyTensor& u, bool ends_in_zeros);

}  // namespace kiln::detail::matrices
