// The names by which the typed shell, the fusion engine and the back ends refer to operations.
#pragma once

#include <cstdint>

namespace kiln::detail {

/// An element-wise operation, grouped by its operands. Each has a body in every back end, and those between `cast` and
/// `where` have a row in `src/ops/elementwise/elementwise_table.cpp`.
enum class Op : std::uint8_t {
  // No operand: these occur only inside programs.
  load,
  constant,
  // One operand.
  cast,
  negate,
  abs,
  sign,
  square,
  sqrt,
  exp,
  log,
  tanh,
  expm1,
  log1p,
  log2,
  erf,
  erfc,
  sigmoid,
  gelu,
  tanh_gelu,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  relu,
  floor,
  ceil,
  round,
  trunc,
  bit_not,
  // Two operands.
  add,
  subtract,
  multiply,
  divide,
  remainder,
  pow,
  fmod,
  atan2,
  hypot,
  maximum,
  minimum,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  // Two operands, Bool result.
  equal,
  not_equal,
  lower,
  lower_equal,
  greater,
  greater_equal,
  // A Bool condition and two operands.
  where,
};

/// A way of reducing axes.
enum class ReduceOp : std::uint8_t { sum, mean, prod, max, min, any, all, argmax, argmin };

}  // namespace kiln::detail
