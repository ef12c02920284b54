// The register interpreter and its bytecode.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// Calls `X` with the name of each operation of the register interpreter, whose only state is an accumulator of many
/// vectors.
///
/// - Each binary opcode is followed by two variants: one whose operand is a scalar, and one that also prefetches its
///   operand. A reversed opcode takes the accumulator as its second operand.
/// - The loads with a dtype widen it: `load_f32` to f64, and the others to f32. The stores with one narrow from f32.
/// - `stream` stores past the caches, where the address allows it. `finish_streaming` must follow on the same thread.
/// - `partial_sums` stores the sum of the accumulator's vectors. The count must be whole accumulators.
// clang-format off
#define KILN_WITH_VARIANTS(X, name) X(name) X(name##_scalar) X(name##_prefetch)
#define KILN_OPCODES(X)                                                                   \
  KILN_WITH_VARIANTS(X, load) KILN_WITH_VARIANTS(X, add) KILN_WITH_VARIANTS(X, multiply)  \
  KILN_WITH_VARIANTS(X, subtract) KILN_WITH_VARIANTS(X, subtract_reversed)                \
  KILN_WITH_VARIANTS(X, divide) KILN_WITH_VARIANTS(X, divide_reversed)                    \
  KILN_WITH_VARIANTS(X, maximum) KILN_WITH_VARIANTS(X, maximum_reversed)                  \
  KILN_WITH_VARIANTS(X, minimum) KILN_WITH_VARIANTS(X, minimum_reversed)                  \
  X(negate) X(abs) X(square) X(sqrt) X(relu)                                              \
  X(load_f16) X(load_bf16) X(load_u8) X(load_f32)                                         \
  X(store) X(stream) X(partial_sums) X(store_f16) X(store_bf16) X(stop)
// clang-format on

#define KILN_ENUMERATOR(name) name,
enum class Opcode : std::uint8_t { KILN_OPCODES(KILN_ENUMERATOR) };
#undef KILN_ENUMERATOR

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
