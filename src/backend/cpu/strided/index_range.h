// What gather and scatter share.
#pragma once

#include <cstdint>

#include "backend/backend.h"

namespace kiln::detail::cpu {

/// Accesses at random within a row would fetch its lines one at a time, so up to this many bytes are asked for first.
inline constexpr std::int64_t prefetched_row = 16384;

/// The indices that an axis accepts.
struct IndexRange {
  IndexRange(const IndexArray& indices, const Layout& selected)
      : size(selected.shape[indices.axis]), wrap(indices.from_end ? size : 0) {}

  /// Makes `index` count from the front, and says whether it is in range.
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
