// Naming an element in a message.
#pragma once

#include <cstdint>

#include "kiln/shape.h"

namespace kiln::detail {

/// The indices of the element at a row-major `position`.
inline Indices indices_at(std::int64_t position, const Shape& shape) {
  Indices indices(shape);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    indices[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return indices;
}

}  // namespace kiln::detail
