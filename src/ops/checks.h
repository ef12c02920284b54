// Argument checks that several operations share.
#pragma once

#include <optional>

#include "core/fail.h"
#include "core/shape/axes.h"
#include "core/tensor/view.h"
#include "kiln/tolerance.h"

namespace kiln::detail {

/// The dtype that was asked for, else `fallback`. Throws `TypeError` unless it is a plain one of `kind`.
DType checked_dtype(const char* operation, std::optional<DType> requested, Kind kind, DType fallback);
inline DType checked_dtype(const char* operation, std::optional<DType> requested, Kind kind) {
  return checked_dtype(operation, requested, kind, default_dtype(kind));
}

/// Throws `TypeError` for a number of a wider kind than `dtype`.
void check_kind_holds(const char* operation, DType dtype, const Scalar& value);

/// Also throws `ValueError` for an integer outside its range.
void check_holds(const char* operation, DType dtype, const Scalar& value);

/// The dtype that two tensors promote to. Throws `TypeError` if there is none.
DType promoted_dtype(const char* operation, DType a, DType b);

[[noreturn]] void throw_needs_real(const char* operation, DType dtype);

/// Returns `dtype`. Throws `TypeError` if it is complex.
inline DType checked_real(const char* operation, DType dtype) {
  if (is_complex(dtype)) throw_needs_real(operation, dtype);
  return dtype;
}

/// The shape that two operands broadcast to. Throws `ShapeError` if there is none, or it has too many elements.
Shape checked_broadcast(const char* operation, const Shape& a, const Shape& b);

/// The axes that a reduction reduces: `axes` checked, or all of them if it is null.
inline Axes checked_axes_or_all(const char* operation, const Axes* axes, const Shape& shape) {
  return axes != nullptr ? checked_axes(operation, *axes, shape) : all_axes(shape.rank());
}

/// Throws `ValueError` if either part is negative or NaN.
void check_tolerance(const char* operation, const Tolerance& tolerance);

/// `requested` with its -1, if any, replaced so that it has as many elements as `source`. Throws `ShapeError`.
Shape resolved_shape(const char* operation, const Shape& requested, const Shape& source);

}  // namespace kiln::detail
