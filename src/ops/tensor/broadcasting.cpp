// The shape that several others broadcast to.
#include "kiln/broadcasting.h"

#include "ops/checks.h"

namespace kiln {

Shape detail::common_shape(const char* operation, const std::vector<Shape>& shapes) {
  Shape common;
  for (const Shape& shape : shapes) common = checked_broadcast(operation, common, shape);
  return common;
}

Shape broadcast_shapes(const std::vector<Shape>& shapes) { return detail::common_shape("broadcast_shapes", shapes); }

}  // namespace kiln
