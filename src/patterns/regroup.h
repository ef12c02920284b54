// Splitting axes into factors, reordering those and merging them again, however many there are.
#pragma once

#include <cstdint>

#include "core/memory/allocator.h"
#include "kiln/any_tensor.h"

namespace kiln::detail {

/// One of the indices that the row-major positions of a tensor are made of. Its size is at least 2.
struct AxisFactor {
  std::int64_t size;
  /// Its position among the factors of the result.
  int position;
};

/// `x`, which is not empty and whose axes split into `factors` in their order, with those sorted by position and merged
/// to `shape`. The positions are 0, 1, 2, ... in some order. It is a view where the strides allow.
AnyTensor regrouped(const AnyTensor& x, PoolVector<AxisFactor> factors, const Shape& shape);

}  // namespace kiln::detail
