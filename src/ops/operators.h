// What composed operations and gradient rules are written in: the public element-wise operations on `AnyTensor`, and a
// few helpers for reductions and dtypes.
#pragma once

#include "core/tensor/view.h"
#include "kiln/activations.h"
#include "kiln/arithmetic.h"
#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/creation.h"
#include "kiln/reduction.h"
#include "kiln/trigonometry.h"

namespace kiln::detail {

/// Over all axes.
inline AnyTensor reduce_all(ReduceOp reduction, const AnyTensor& x) { return reduce(reduction, x, nullptr, false); }
/// Over `axes`, which stay with size 1.
inline AnyTensor reduce_keeping(ReduceOp reduction, const AnyTensor& x, const Axes& axes) {
  return reduce(reduction, x, &axes, true);
}

/// `x` itself if it has that dtype, else converted. For operands; a result must be independent.
inline AnyTensor in_dtype(const AnyTensor& x, DType dtype) { return x.dtype() == dtype ? x : x.to(dtype); }

/// `x` itself, or its values if it is quantized.
inline AnyTensor plain(const AnyTensor& x) { return in_dtype(x, plain_dtype(x.dtype())); }

/// `x` in the dtype in which arithmetic on it is done, for a composition that should round only once.
inline AnyTensor widened(const AnyTensor& x) { return in_dtype(x, arithmetic_dtype(x.dtype())); }

/// `compute()`, with nothing recorded.
template <class Compute>
AnyTensor unrecorded(Compute compute) {
  const NoGrad untracked;
  return compute();
}

/// The only element of `x`.
Scalar scalar_of(const AnyTensor& x);

}  // namespace kiln::detail
