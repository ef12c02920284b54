// The sum of exponentials that `log_softmax` and `logsumexp` share.
#pragma once

#include "ops/operators.h"

namespace kiln::detail {

/// `sum(exp(exponents)) - 1` along `axes`, which stay with size 1, for exponents of which the largest is 0. Small terms
/// would be rounded away beside that one's 1. So each term is split into a large part, which is all of it at 0 and
/// nothing from -1 down, and the rest; and the 1 is taken from the sum of the large parts.
inline AnyTensor total_beyond_one(const AnyTensor& exponents, const Axes& axes) {
  const auto large_parts = [&] { return unrecorded([&] { return minimum(relu(exponents + 1), 1); }); };
  const AnyTensor further = reduce_keeping(ReduceOp::sum, large_parts(), axes) - 1;
  return reduce_keeping(ReduceOp::sum, exp(exponents) - large_parts(), axes) + further;
}

}  // namespace kiln::detail
