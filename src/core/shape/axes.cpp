#include "core/shape/axes.h"

#include <algorithm>

#include "core/fail.h"

namespace kiln::detail {

void throw_bad_axis(const char* operation, std::int64_t axis, const Shape& shape) {
  fail<IndexError>("{}: axis {} is out of range for {}", operation, axis, shape);
}

Axes checked_axes(const char* operation, const Axes& axes, const Shape& shape) {
  Axes result;
  for (const std::int64_t given : axes) {
    const int axis = checked_axis(operation, given, shape);
    if (std::find(result.begin(), result.end(), axis) != result.end()) {
      fail<ValueError>("{}: axes {} of {}: axis {} is listed twice", operation, axes, shape, axis);
    }
    result.push_back(axis);
  }
  return result;
}

void throw_bad_index(const char* operation, const Scalar& index, const Shape& shape, int axis) {
  fail<IndexError>("{}: index {} is out of range for axis {} of {}", operation, index, axis, shape);
}

}  // namespace kiln::detail
