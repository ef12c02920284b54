// Checking axes, and indices along them.
#pragma once

#include <cstdint>

#include "kiln/detail/scalar.h"
#include "kiln/shape.h"

namespace kiln::detail {

/// Returns `axis` counted from the front. Throws `IndexError` unless it is one of `rank` axes; `shape` is for the
/// message.
int checked_axis(const char* operation, std::int64_t axis, const Shape& shape, int rank);
inline int checked_axis(const char* operation, std::int64_t axis, const Shape& shape) {
  return checked_axis(operation, axis, shape, shape.rank());
}

/// Applies `checked_axis` to each of `axes`. Throws `ValueError` for an axis that is listed twice.
Axes checked_axes(const char* operation, const Axes& axes, const Shape& shape);

[[noreturn]] void throw_bad_index(const char* operation, const Scalar& index, const Shape& shape, int axis);

/// Returns `index` counted from the start of `axis`. Throws `IndexError`.
inline std::int64_t checked_index(const char* operation, std::int64_t index, const Shape& shape, int axis) {
  if (index < -shape[axis] || index >= shape[axis]) throw_bad_index(operation, index, shape, axis);
  return index < 0 ? index + shape[axis] : index;
}

}  // namespace kiln::detail
