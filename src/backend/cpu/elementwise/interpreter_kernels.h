// The code of the register interpreter.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// One step of the register interpreter, whose only state is an accumulator of many vectors.
struct Code {
  /// Each binary action is followed by two forms: with one scalar as operand, and with an operand that comes from far
  /// and is prefetched. A reversed one has the accumulator second.
  enum class Action : std::uint8_t {
    load,
    load_scalar,
    load_far,
    add,
    add_scalar,
    add_far,
    multiply,
    multiply_scalar,
    multiply_far,
    subtract,
    subtract_scalar,
    subtract_far,
    subtract_reversed,
    subtract_reversed_scalar,
    subtract_reversed_far,
    divide,
    divide_scalar,
    divide_far,
    divide_reversed,
    divide_reversed_scalar,
    divide_reversed_far,
    maximum,
    maximum_scalar,
    maximum_far,
    maximum_reversed,
    maximum_reversed_scalar,
    maximum_reversed_far,
    minimum,
    minimum_scalar,
    minimum_far,
    minimum_reversed,
    minimum_reversed_scalar,
    minimum_reversed_far,
    negate,
    abs,
    square,
    sqrt,
    relu,
    /// Of f32.
    tanh,
    /// Widening: the first three to f32, and the last to f64.
    load_f16,
    load_bf16,
    load_u8,
    load_f32,
    store,
    /// Past the caches, where the address allows it. `finish_streaming` must follow on the same thread.
    stream,
    /// Stores the sum of the accumulator's vectors. The count must be whole accumulators.
    partial_sums,
    /// From f32.
    store_f16,
    store_bf16,
    stop,
  };

  Action action;
  /// Where the operand or the destination is.
  std::uint16_t slot = 0;
};

/// Runs `code`, up to its stop, for `count` elements of f32 or f64.
using Interpreter = void (*)(const Code* code, std::byte* const* slots, std::int64_t count);
Interpreter interpreter(DType dtype);

struct PartialSumKernel {
  /// The elements for each sum.
  std::int64_t factor;
  /// The action `partial_sums`, for values that are in memory.
  void (*run)(const std::byte* from, std::int64_t count, std::byte* to);
};
PartialSumKernel partial_sum_kernel(DType dtype);

}  // namespace kiln::detail::cpu
