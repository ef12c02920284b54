// A softmax, as it is described to a back end.
#pragma once

#include <cstdint>

#include "backend/reduction_dims.h"
#include "kiln/dtype.h"

namespace kiln::detail {

/// With `e = exp(x)`, these are `e / sum(e)`, its logarithm, and `e / (1 + sum(e))`.
enum class SoftmaxKind : std::uint8_t { plain, log, quiet };

struct Softmax {
  SoftmaxKind kind;
  ReductionDims dims;
  DType dtype;
};

/// A result above this bound has a probability over 3/4, so a row has at most one. The usual formula for its gradient
/// needs 1 minus that probability, whose digits have been rounded away. But the gradients of a row add up to zero, so
/// this one is computed as minus the sum of the others. That does not hold for a quiet softmax, whose bound no result
/// reaches.
constexpr float dominance_bound(SoftmaxKind kind) {
  if (kind == SoftmaxKind::quiet) return 2;
  return kind == SoftmaxKind::log ? -0.2876821F : 0.75F;
}

}  // namespace kiln::detail
