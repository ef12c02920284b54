#include "kiln/losses.h"

#include "core/fail.h"
#include "kiln/softmax.h"
#include "ops/indexing.h"
#include "ops/operators.h"
#include "ops/selection.h"

namespace kiln::detail {

AnyTensor cross_entropy(const AnyTensor& logits, const AnyTensor& targets) {
  Shape expected;
  for (int axis = 0; axis < logits.rank(); ++axis) {
    if (axis != 1) expected.push_back(logits.shape()[axis]);
  }
  if (logits.rank() < 2 || targets.shape() != expected) {
    fail<ShapeError>("cross_entropy: logits {} and targets {}: they must be [batch, classes, ...] and [batch, ...]",
                     logits.shape(), targets.shape());
  }
  const AnyTensor classes = checked_indices("cross_entropy", targets, logits.shape(), 1, false).unsqueeze(1);
  const AnyTensor log_probabilities = log_softmax(widened(logits), 1);
  return in_dtype(0 - reduce_all(Fold::mean, gather_unchecked(log_probabilities, 1, classes)),
                  plain_dtype(logits.dtype()));
}

}  // namespace kiln::detail
