// Which instructions of a program the register interpreter runs, and as what.
#pragma once

#include <optional>

#include "backend/cpu/elementwise/interpreter_kernels.h"
#include "kiln/detail/op.h"

namespace kiln::detail::cpu {

using Action = Code::Action;

/// The interpreter's action for `op` with the accumulator as first operand, or if `reversed` as second.
constexpr std::optional<Action> action_for(Op op, bool reversed = false) {
  switch (op) {
    case Op::add:
      return Action::add;
    case Op::multiply:
      return Action::multiply;
    case Op::subtract:
      return reversed ? Action::subtract_reversed : Action::subtract;
    case Op::divide:
      return reversed ? Action::divide_reversed : Action::divide;
    case Op::maximum:
      return reversed ? Action::maximum_reversed : Action::maximum;
    case Op::minimum:
      return reversed ? Action::minimum_reversed : Action::minimum;
    case Op::negate:
      return Action::negate;
    case Op::abs:
      return Action::abs;
    case Op::square:
      return Action::square;
    case Op::sqrt:
      return Action::sqrt;
    case Op::relu:
      return Action::relu;
    case Op::tanh:
      return Action::tanh;
    default:
      return std::nullopt;
  }
}

/// Whether the interpreter runs `op` on elements of `dtype`.
constexpr bool runs_in_registers(Op op, DType dtype) {
  if (op == Op::tanh) return dtype == DType::f32;
  return (dtype == DType::f32 || dtype == DType::f64) && action_for(op);
}

/// The load that is a cast.
constexpr std::optional<Action> widening_load(DType from, DType to) {
  if (from == DType::f32 && to == DType::f64) return Action::load_f32;
  if (to != DType::f32) return std::nullopt;
  if (from == DType::f16) return Action::load_f16;
  if (from == DType::bf16) return Action::load_bf16;
  if (from == DType::u8 || from == DType::boolean) return Action::load_u8;
  return std::nullopt;
}

}  // namespace kiln::detail::cpu
