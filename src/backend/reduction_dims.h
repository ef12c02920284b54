// How a kernel that works along one axis sees the shape of its array.
#pragma once

#include <cstdint>

namespace kiln::detail {

/// A row-major index space seen as [outer, length, inner]. The kernel reduces or scans along the middle axis.
struct ReductionDims {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};

}  // namespace kiln::detail
