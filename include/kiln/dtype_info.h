/// \file
/// The ranges of dtypes, and how they promote.
#pragma once

#include <cstdint>

#include "kiln/dtype.h"

namespace kiln {

/// The result of `finfo`.
struct FloatInfo {
  int bits;
  /// The distance from 1 to the next larger number.
  double eps;
  /// The ends of the finite range.
  double min;
  double max;
  double smallest_normal;
  double smallest_subnormal;
  /// The real dtype that is described.
  DType dtype;
};

/// The result of `iinfo`.
struct IntInfo {
  int bits;
  std::int64_t min;
  std::uint64_t max;
  DType dtype;
};

/// Describes a `Float` dtype, or the parts of a `Complex` one. Throws `TypeError` for qfloat and the other kinds.
[[nodiscard]] FloatInfo finfo(DType dtype);

/// Describes an `Int` dtype. Throws `TypeError` for any other.
[[nodiscard]] IntInfo iinfo(DType dtype);

/// The dtype of `a + b` for tensors of these dtypes. Throws `TypeError` if they do not mix.
[[nodiscard]] DType result_type(DType a, DType b);

/// Whether `from` promotes to `to`, which then holds all of its values. `x.to(dtype)` converts in any case.
[[nodiscard]] bool can_cast(DType from, DType to);

}  // namespace kiln
