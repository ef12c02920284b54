// What gather and scatter share.
#pragma once

#include <cstdint>
#include <span>

#include "backend/backend.h"

namespace kiln::detail::cpu {

/// Accesses at random within a row would fetch its lines one at a time, so up to this many bytes are asked for first.
inline constexpr std::int64_t prefetched_row = 16384;

/// The indices that an axis accepts.
struct IndexRange {
  IndexRange(const Places& places, const Layout& selected)
      : size(selected.shape[places.axis]), wrap(places.from_end ? size : 0) {}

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

/// Gives layouts of one shape the fewest axes that serve them all, but at least `least`.
inline void coalesce_together(std::span<Layout> layouts, int least) {
  const Shape shape = layouts[0].shape;
  Shape merged;
  Axes innermost;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    bool continues = !merged.empty();
    for (const Layout& layout : layouts) {
      continues = continues && layout.strides[innermost.back()] == layout.strides[axis] * shape[axis];
    }
    if (!continues) {
      merged.push_back(1);
      innermost.push_back(axis);
    }
    merged.back() *= shape[axis];
    innermost.back() = axis;
  }
  for (Layout& layout : layouts) {
    Layout result = {{}, {}, layout.offset};
    for (int axis = merged.rank(); axis < least; ++axis) result.add_axis(1, 0);
    for (int axis = 0; axis < merged.rank(); ++axis) result.add_axis(merged[axis], layout.strides[innermost[axis]]);
    layout = result;
  }
}

}  // namespace kiln::detail::cpu
