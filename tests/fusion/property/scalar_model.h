// What each element-wise operation means for one element, written without the engine's code.
#pragma once

#include <cstdint>

#include "backend/op_info.h"
#include "kiln/detail/op.h"
#include "kiln/dtype.h"

namespace kiln::test::model {

using detail::Op;

/// One element: `real` for a Float dtype, else `whole`, which holds the bits of a u64.
union Cell {
  double real;
  std::int64_t whole;
};

/// The slack of a result whose every bit is specified.
inline constexpr double exact = -1;

/// A result before it is rounded to its dtype, and how far the engine's may be from it. A slack of 0 leaves only the
/// sign of a zero open, and an infinite one everything.
struct Estimate {
  Cell value;
  double slack = exact;
};

/// The dtype that operations see: f32 for qfloat.
DType plain(DType dtype);
/// The dtype that arithmetic is carried out in: also f32 for f16 and bf16.
DType working(DType dtype);
/// For dtypes of one kind. Of u16, u32 and u64, each goes only with itself.
DType promoted(DType a, DType b);
/// The distance from 1 to the next value of `working(dtype)`.
double epsilon(DType dtype);

/// Rounds or wraps.
Cell fitted(Cell value, DType dtype);
Estimate converted(Cell value, DType from, DType to);

Estimate apply(Op op, DType dtype, Cell x);
Estimate apply(Op op, DType dtype, Cell a, Cell b);

/// The same bits, or both NaN.
bool identical(Cell a, Cell b, DType dtype);
bool admits(const Estimate& estimate, Cell found, DType dtype);

}  // namespace kiln::test::model
