// The code of the register interpreter.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// One step of the register interpreter, whose only state is an accumulator of many vectors.
struct Code {
  /// Each binary action is followed by its form with one scalar as operand. A reversed one has the accumulator second.
  enum class Action : std::uint8_t {
    load,
    load_scalar,
    add,
    add_scalar,
    multiply,
    multiply_scalar,
    subtract,
    subtract_scalar,
    subtract_reversed,
    subtract_reversed_scalar,
    divide,
    divide_scalar,
    divide_reversed,
    divide_reversed_scalar,
    maximum,
    maximum_scalar,
    maximum_reversed,
    maximum_reversed_scalar,
    minimum,
    minimum_scalar,
    minimum_reversed,
    minimum_reversed_scalar,
    negate,
    abs,
    square,
    sqrt,
    relu,
    prefetch,
    store,
    stop,
  };

  Action action;
  /// Where the operand or the destination is.
  std::uint16_t slot = 0;
};

/// Runs `code`, up to its stop, for `count` elements of f32 or f64.
using Interpreter = void (*)(const Code* code, std::byte* const* slots, std::int64_t count);
Interpreter interpreter(DType dtype);

}  // namespace kiln::detail::cpu
