// How an operation on real tensors is extended to complex ones.
#pragma once

#include "kiln/complex.h"

namespace kiln::detail {

/// The real parts of the complex `z` if `which` is 0, and the imaginary parts if it is 1. Unlike `real` and `imag` it
/// may share storage with `z`, so it is only for an operand. It is tracked if `z` is.
AnyTensor complex_part(const AnyTensor& z, int which);

inline AnyTensor as_pairs_if_complex(const AnyTensor& x) { return x.kind() == Complex ? as_real(x) : x; }

/// Applies a function that is linear over the reals, such as a sum or a gather, to each part. Gradients follow.
template <class Function>
AnyTensor on_each_part(const AnyTensor& z, Function function) {
  const AnyTensor real = function(complex_part(z, 0));
  return detail::make_complex(real, function(complex_part(z, 1)));
}

}  // namespace kiln::detail
