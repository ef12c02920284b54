#include "core/shape/layout.h"

#include <algorithm>
#include <cstdlib>

#include "core/fail.h"
#include "core/memory/allocator.h"

namespace kiln::detail {
namespace {

/// Finds an overlap by listing every position. Only the rare layouts whose axes interleave need this.
bool repeats_a_position(const Layout& layout) {
  PoolVector<std::int64_t> positions = {0};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const std::size_t known = positions.size();
    for (std::int64_t index = 1; index < layout.shape[axis]; ++index) {
      for (std::size_t i = 0; i < known; ++i) positions.push_back(positions[i] + index * layout.strides[axis]);
    }
  }
  std::sort(positions.begin(), positions.end());
  return std::adjacent_find(positions.begin(), positions.end()) != positions.end();
}

}  // namespace

std::int64_t checked_count(const char* operation, const Shape& shape) {
  std::int64_t nonzero = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) fail<ShapeError>("{}: {}: size {} is negative", operation, shape, size);
    if (size > 0 && __builtin_mul_overflow(nonzero, size, &nonzero)) {
      fail<ShapeError>("{}: {}: the number of elements overflows 64 bits", operation, shape);
    }
  }
  return count_of(shape);
}

std::int64_t Layout::distinct_count() const {
  std::int64_t distinct = 1;
  for (int axis = 0; axis < rank(); ++axis) {
    if (strides[axis] != 0 || shape[axis] == 0) distinct *= shape[axis];
  }
  return distinct;
}

bool Layout::overlaps_itself() const {
  if (is_contiguous()) return false;
  // There is no overlap if each stride steps over all that the smaller ones reach.
  std::int64_t reach = 0;
  bool nested = true;
  for (int axis = 0; axis < rank(); ++axis) {
    const std::int64_t stride = std::abs(strides[axis]);
    reach += stride * (shape[axis] - 1);
    std::int64_t below = 0;
    for (int other = 0; other < rank(); ++other) {
      if (other != axis && std::abs(strides[other]) <= stride) below += std::abs(strides[other]) * (shape[other] - 1);
    }
    if (shape[axis] > 1 && stride == 0) return true;
    if (shape[axis] > 1 && stride <= below) nested = false;
  }
  return !nested && (count() > reach + 1 || repeats_a_position(*this));
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  const int added = result.rank() - shorter.rank();
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    std::int64_t& size = result[added + axis];
    if (size == 1) size = shorter[axis];
    if (shorter[axis] != size && shorter[axis] != 1) return std::nullopt;
  }
  return result;
}

Layout broadcast(const Layout& layout, const Shape& shape) {
  Layout result{.shape = shape, .strides = {}, .offset = layout.offset};
  for (int axis = 0, own = layout.rank() - shape.rank(); axis < shape.rank(); ++axis, ++own) {
    result.strides.push_back(own >= 0 && layout.shape[own] == shape[axis] ? layout.strides[own] : 0);
  }
  return result;
}

Layout permuted(const Layout& layout, const Axes& order) {
  Layout result{.shape = {}, .strides = {}, .offset = layout.offset};
  for (const std::int64_t axis : order) result.add_axis(layout.shape[axis], layout.strides[axis]);
  return result;
}

Layout coalesced(const Layout& layout) {
  Layout result{.shape = {}, .strides = {}, .offset = layout.offset};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const std::int64_t size = layout.shape[axis];
    const std::int64_t stride = layout.strides[axis];
    if (size == 1) continue;
    if (result.rank() > 0 && result.strides.back() == size * stride) {
      result.shape.back() *= size;
      result.strides.back() = stride;
    } else {
      result.add_axis(size, stride);
    }
  }
  if (result.rank() == 0) result.add_axis(1, 1);
  return result;
}

void coalesce_together(std::span<Layout> layouts, int least) {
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

std::optional<Layout> composed(const Layout& outer, const Layout& inner) {
  if (outer.count() == 0) return row_major(outer.shape);
  const Layout runs = coalesced(inner);
  const Strides units = row_major(runs.shape).strides;

  // Along each run of `inner`, the lowest and highest index that `outer` reaches.
  Indices lowest;
  Layout result = outer;
  result.offset = runs.offset;
  for (int run = 0; run < runs.rank(); ++run) {
    lowest.push_back(outer.offset / units[run] % runs.shape[run]);
    result.offset += lowest[run] * runs.strides[run];
  }
  Indices highest = lowest;

  for (int axis = 0; axis < outer.rank(); ++axis) {
    const std::int64_t stride = outer.strides[axis];
    if (outer.shape[axis] == 1 || stride == 0) continue;
    int run = 0;
    while (units[run] > std::abs(stride)) ++run;
    if (stride % units[run] != 0) return std::nullopt;
    const std::int64_t step = stride / units[run];
    (step > 0 ? highest : lowest)[run] += step * (outer.shape[axis] - 1);
    if (lowest[run] < 0 || highest[run] >= runs.shape[run]) return std::nullopt;
    result.strides[axis] = step * runs.strides[run];
  }
  return result;
}

}  // namespace kiln::detail
