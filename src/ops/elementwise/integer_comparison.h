// Comparing integers with a number that their dtype may not hold.
#pragma once

#include <optional>

#include "kiln/detail/op.h"
#include "kiln/detail/scalar.h"

namespace kiln::detail {

/// `x op number` for every integer `x` of one dtype: either the same answer for all, or `x op bound`.
struct IntegerComparison {
  std::optional<bool> answer;
  /// This bound is within the dtype's range.
  Scalar bound;
};

IntegerComparison integer_comparison(Op op, DType dtype, const Scalar& number);

/// The comparison that gives the same with its operands exchanged.
Op mirrored(Op op);

}  // namespace kiln::detail
