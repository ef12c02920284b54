// Checking axes, and indices along them.
#pragma once

#include <cstdint>

#include "kiln/detail/scalar.h"
#include "kiln/shape.h"

namespace kiln::detail {

[[noreturn]] void throw_bad_axis(const char* operation, std::int64_t axis, const Shape& shape);

/// Returns `axis` counted from the front. Throws `IndexError` unless it is one of `rank` axes; `shape` is for the
/// message.
inline int checked_axis(const char* operation, std::int64_t axis, const Shape& shape, int rank) {
  if (axis < -rank || axis >= rank) throw_bad_axis(operation, axis, shape);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}
inline int checked_axis(const char* operation, std::int64_t axis, const Shape& shape) {
  return checked_axis(operation, axis, shape, shape.rank());
}

/// Applies `checked_axis` to each of `axes`. Throws `ValueError` for an axis that is listed twice.
Axes checked_axes(const char* operation, const Axes& axes, const Shape& shape);

[[noreturn]] void throw_bad_index(const char* operation, const Scalar& index, const Shape& shape, int axis);

/// Returns `index` counted from the start of `axis`. Throws `IndexError`.
inline std::int64_t checked_index(const char* operation, std::int64_t index, const Shape& shape, int axis) {
  const std::int64_t size = shape[axis];
  const std::int64_t from_start = index < 0 ? index + size : index;
  if (static_cast<std::uint64_t>(from_start) >= static_cast<std::uint64_t>(size)) {
    throw_bad_index(operation, index, shape, axis);
  }
  return from_start;
}

}  // namespace kiln::detail
