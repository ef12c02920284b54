// The register interpreter and its bytecode.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// An operation of the register interpreter, whose only state is an accumulator of many vectors.
///
/// Each binary opcode is followed by two variants: one whose operand is a scalar, and one that also prefetches its
/// operand. A reversed opcode takes the accumulator as its second operand.
enum class Opcode : std::uint8_t {
  load,
  load_scalar,
  load_prefetch,
  add,
  add_scalar,
  add_prefetch,
  multiply,
  multiply_scalar,
  multiply_prefetch,
  subtract,
  subtract_scalar,
  subtract_prefetch,
  subtract_reversed,
  subtract_reversed_scalar,
  subtract_reversed_prefetch,
  divide,
  divide_scalar,
  divide_prefetch,
  divide_reversed,
  divide_reversed_scalar,
  divide_reversed_prefetch,
  maximum,
  maximum_scalar,
  maximum_prefetch,
  maximum_reversed,
  maximum_reversed_scalar,
  maximum_reversed_prefetch,
  minimum,
  minimum_scalar,
  minimum_prefetch,
  minimum_reversed,
  minimum_reversed_scalar,
  minimum_reversed_prefetch,
  negate,
  abs,
  square,
  sqrt,
  relu,
  /// Only for f32.
  tanh,
  /// These loads widen: the first three to f32, and the last to f64.
  load_f16,
  load_bf16,
  load_u8,
  load_f32,
  store,
  /// Stores past the caches, where the address allows it. `finish_streaming` must follow on the same thread.
  stream,
  /// Stores the sum of the accumulator's vectors. The count must be whole accumulators.
  partial_sums,
  /// These stores narrow from f32.
  store_f16,
  store_bf16,
  stop,
};

/// One instruction of the register interpreter.
struct Bytecode {
  Opcode opcode;
  /// The slot that points to the operand or to the destination.
  std::uint16_t slot = 0;
};

/// Runs `code`, up to its stop, for `count` elements of f32 or f64.
using Interpreter = void (*)(const Bytecode* code, std::byte* const* slots, std::int64_t count);
Interpreter interpreter(DType dtype);

struct PartialSumKernel {
  /// The number of elements in each sum.
  std::int64_t factor;
  /// Does what the opcode `partial_sums` does, for values that are in memory.
  void (*run)(const std::byte* from, std::int64_t count, std::byte* to);
};
PartialSumKernel partial_sum_kernel(DType dtype);

}  // namespace kiln::detail::cpu
