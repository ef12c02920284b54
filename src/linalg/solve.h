// Square systems by LU factorization, as other operations and gradient rules solve them.
#pragma once

#include "linalg/call.h"
#include "linalg/triangular.h"

namespace kiln::detail::matrices {

/// What the kernel makes of matrices. The tensors are untracked and row-major.
struct PackedLu {
  AnyTensor factors;
  AnyTensor pivots;
  Statuses statuses;
};

PackedLu factored(const AnyTensor& a);

/// Solves for operands of one dtype and batch, where `packed` is `factored(a)`. A zero pivot gives infinities or NaN.
AnyTensor solved(const AnyTensor& a, const PackedLu& packed, Taken taken, const AnyTensor& b);

/// The inverse. A singular matrix is refused by `call`.
AnyTensor inverted(const Call& call, const AnyTensor& a);

}  // namespace kiln::detail::matrices
