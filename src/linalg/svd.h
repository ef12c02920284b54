// The singular value decomposition, as other operations use it. Both functions take a `Call::operand`.
#pragma once

#include "kiln/linalg/untyped.h"
#include "linalg/call.h"

namespace kiln::detail::matrices {

/// U, s and V^H.
Parts<3> decomposed(const Call& call, const AnyTensor& a, bool full = false);

AnyTensor singular_values(const Call& call, const AnyTensor& a);

}  // namespace kiln::detail::matrices
