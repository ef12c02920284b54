// The public functions on shapes, and the errors that kiln/shape.h throws.
#include "kiln/shape.h"

#include <ostream>

#include "core/fail.h"
#include "core/shape/layout.h"

namespace kiln {

std::int64_t element_count(const Shape& shape) { return detail::checked_count("element_count", shape); }

Strides strides_for(const Shape& shape) {
  detail::checked_count("strides_for", shape);
  return detail::row_major(shape).strides;
}

std::int64_t flat_index(const Strides& strides, const Indices& indices) {
  if (strides.rank() != indices.rank()) {
    detail::fail<ShapeError>("flat_index: strides {} and indices {} differ in length", strides, indices);
  }
  std::int64_t index = 0;
  for (int axis = 0; axis < strides.rank(); ++axis) {
    std::int64_t term = 0;
    if (__builtin_mul_overflow(strides[axis], indices[axis], &term) || __builtin_add_overflow(index, term, &index)) {
      detail::fail<ShapeError>("flat_index: strides {} and indices {}: the index overflows 64 bits", strides, indices);
    }
  }
  return index;
}

namespace detail {

void throw_too_many_axes() { fail<ShapeError>("shape: a tensor has at most {} axes", max_rank); }

void throw_size_overflow(std::uint64_t value) {
  fail<ShapeError>("shape: {} overflows a size or index, which is a signed 64-bit integer", value);
}

void throw_no_such_entry(std::int64_t index, int count) {
  fail<IndexError>("shape: axis {} is out of range for a list of {} axes", index, count);
}

std::string list_to_string(const std::int64_t* values, int count) {
  std::string text = "[";
  for (int i = 0; i < count; ++i) text += (i > 0 ? ", " : "") + std::to_string(values[i]);
  return text + "]";
}

std::ostream& write_text(std::ostream& stream, const std::string& text) { return stream << text; }

}  // namespace detail
}  // namespace kiln
