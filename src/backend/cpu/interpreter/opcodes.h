// Instruction selection: which operations the register interpreter runs, and with which opcode.
#pragma once

#include <optional>

#include "backend/cpu/interpreter/interpreter_kernels.h"
#include "kiln/detail/op.h"

namespace kiln::detail::cpu {

/// The interpreter's opcode for `op` with the accumulator as first operand, or if `reversed` as second.
constexpr std::optional<Opcode> opcode_for(Op op, bool reversed = false) {
  switch (op) {
    case Op::add:
      return Opcode::add;
    case Op::multiply:
      return Opcode::multiply;
    case Op::subtract:
      return reversed ? Opcode::subtract_reversed : Opcode::subtract;
    case Op::divide:
      return reversed ? Opcode::divide_reversed : Opcode::divide;
    case Op::maximum:
      return reversed ? Opcode::maximum_reversed : Opcode::maximum;
    case Op::minimum:
      return reversed ? Opcode::minimum_reversed : Opcode::minimum;
    case Op::negate:
      return Opcode::negate;
    case Op::abs:
      return Opcode::abs;
    case Op::square:
      return Opcode::square;
    case Op::sqrt:
      return Opcode::sqrt;
    case Op::relu:
      return Opcode::relu;
    default:
      return std::nullopt;
  }
}

/// Whether the interpreter runs `op` on elements of `dtype`.
constexpr bool runs_in_registers(Op op, DType dtype) {
  return (dtype == DType::f32 || dtype == DType::f64) && opcode_for(op);
}

}  // namespace kiln::detail::cpu
