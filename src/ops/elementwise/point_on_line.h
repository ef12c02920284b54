// Linear interpolation between values that may be infinite.
#pragma once

#include "ops/operators.h"

namespace kiln::detail {

/// `lerp` for a `share` from 0 to 1. At 0 and 1 it is that end, whatever the other is. Between them an infinite end
/// gives its infinity, and `share` has no gradient.
inline AnyTensor point_on_line(const AnyTensor& start, const AnyTensor& end, const AnyTensor& share) {
  const AnyTensor are_finite = is_finite(start) & is_finite(end);
  const AnyTensor weight = share.detach();
  const AnyTensor unbounded = where(weight == 1, 0, start) * (1 - weight) + where(weight == 0, 0, end) * weight;
  return where(are_finite, lerp(where(are_finite, start, 0), where(are_finite, end, 0), share), unbounded);
}

}  // namespace kiln::detail
