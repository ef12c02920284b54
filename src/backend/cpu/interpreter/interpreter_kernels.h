// The register interpreter and its bytecode.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kiln/dtype.h"

namespace kiln::detail::cpu {

/// Calls `X` with the name of each operation of the register interpreter, whose only state is an accumulator of many
/// vectors.
///
/// Each binary opcode is followed by a variant whose operand is a scalar. A reversed opcode takes the accumulator as
/// its second operand.
// clang-format off
#define KILN_WITH_VARIANTS(X, name) X(name) X(name##_scalar)
#define KILN_OPCODES(X)                                                                   \
  KILN_WITH_VARIANTS(X, load) KILN_WITH_VARIANTS(X, add) KILN_WITH_VARIANTS(X, multiply)  \
  KILN_WITH_VARIANTS(X, subtract) KILN_WITH_VARIANTS(X, subtract_reversed)                \
  KILN_WITH_VARIANTS(X, divide) KILN_WITH_VARIANTS(X, divide_reversed)                    \
  KILN_WITH_VARIANTS(X, maximum) KILN_WITH_VARIANTS(X, maximum_reversed)                  \
  KILN_WITH_VARIANTS(X, minimum) KILN_WITH_VARIANTS(X, minimum_reversed)                  \
  X(negate) X(abs) X(square) X(sqrt) X(relu) X(store) X(stop)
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

/// The current target, as far as the compiler tells targets apart.
enum class InstructionSet : std::uint8_t { other, avx2, avx512 };
InstructionSet instruction_set();

}  // namespace kiln::detail::cpu
