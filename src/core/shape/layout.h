// How a tensor's indices map to positions in its storage.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <span>

#include "kiln/shape.h"

namespace kiln::detail {

/// The product of sizes that are known to be valid.
inline std::int64_t count_of(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

/// The product of the sizes. Throws `ShapeError` if one is negative, or those that are not zero overflow.
std::int64_t checked_count(const char* operation, const Shape& shape);

/// The element at indices `i` is at position `offset + sum(i * strides)`. The inline loops over axes here run for every
/// tensor that is made, and so do without the range checks of `operator[]`.
struct Layout {
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;

  int rank() const { return shape.rank(); }
  std::int64_t count() const { return count_of(shape); }

  void add_axis(std::int64_t size, std::int64_t stride) {
    shape.push_back(size);
    strides.push_back(stride);
  }

  /// The number of elements if they are row-major without gaps, and else -1. Axes of size 1 may have any stride.
  std::int64_t contiguous_count() const {
    std::int64_t expected = 1;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      const std::int64_t size = shape.data()[axis];
      if (size != 1 && strides.data()[axis] != expected) return -1;
      expected *= size;
    }
    return expected;
  }

  /// An empty layout is contiguous whatever its strides.
  bool is_contiguous() const { return contiguous_count() >= 0 || count() == 0; }

  /// The number of elements without those that broadcasting repeats.
  std::int64_t distinct_count() const;

  /// Whether two different indices reach the same position.
  bool overlaps_itself() const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

inline Layout row_major(const Shape& shape) {
  Layout layout{.shape = shape, .strides = std::bit_cast<Strides>(shape)};
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    layout.strides.begin()[axis] = stride;
    if (shape.data()[axis] > 0) stride *= shape.data()[axis];
  }
  return layout;
}

inline Axes all_axes(int rank) {
  Axes axes;
  for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

/// Whether broadcasting `shape` with `target` gives `target`.
inline bool broadcasts_to(const Shape& shape, const Shape& target) {
  if (shape.rank() > target.rank()) return false;
  const std::int64_t* wanted = target.end() - shape.rank();
  for (const std::int64_t size : shape) {
    if (size != *wanted++ && size != 1) return false;
  }
  return true;
}

/// The shape that both broadcast to, if there is one.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

/// Repeats `layout` to fill `shape`, to which it must broadcast.
Layout broadcast(const Layout& layout, const Shape& shape);

/// Axis `i` of the result is axis `order[i]` of `layout`; axes that `order` leaves out stay at index 0.
Layout permuted(const Layout& layout, const Axes& order);

/// Merges adjacent axes where their strides allow. The result has the same positions in the same order, and at least
/// one axis.
Layout coalesced(const Layout& layout);

/// Merges the adjacent axes that can be merged in all of `layouts`, which have one shape. At least `least` axes remain.
void coalesce_together(std::span<Layout> layouts, int least);

/// Suppose that `outer` views a row-major copy of the elements of `inner`. This returns the layout that views the same
/// elements without the copy. There is none if an axis of `outer` runs across a gap in `inner`.
std::optional<Layout> composed(const Layout& outer, const Layout& inner);

}  // namespace kiln::detail
