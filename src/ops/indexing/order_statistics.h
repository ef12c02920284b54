// What the median and the quantiles share.
#pragma once

#include "kiln/any_tensor.h"

namespace kiln::detail {

struct ReducedRows {
  /// A plain matrix, with a row for each result of the reduction.
  AnyTensor rows;
  /// The shape of the results.
  Shape shape;
};

/// Arranges `x` for a reduction over `axes`, or over all axes if that is null.
ReducedRows reduced_rows(const char* operation, const AnyTensor& x, const Axes* axes, bool keep);

/// The mean of `low` and `high`, which neither overflows nor loses a subnormal's last digit.
AnyTensor midpoint_of(const AnyTensor& low, const AnyTensor& high);

}  // namespace kiln::detail
