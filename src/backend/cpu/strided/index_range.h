// The bounds check of the indices of gather and scatter.
#pragma once

#include <cstdint>

#include "backend/backend.h"

namespace kiln::detail::cpu {

/// Random accesses within a row would fetch its cache lines one at a time, so up to this many bytes of the row are
/// prefetched first.
inline constexpr std::int64_t prefetched_row = 16384;

/// The range of valid indices for the indexed axis.
struct IndexRange {
  IndexRange(const IndexArray& indices, const Layout& selected)
      : size(selected.shape[indices.axis]), wrap(indices.from_end ? size : 0) {}

  /// Wraps a negative `index` around if that is allowed, and returns whether the index is in range.
  bool resolve(std::int64_t& index) const {
    if (static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(size)) [[likely]]
      return true;
    if (index >= 0) return false;
    index += wrap;
    return index >= 0;
  }

  std::int64_t size;
  std::int64_t wrap;
};

}  // namespace kiln::detail::cpu
