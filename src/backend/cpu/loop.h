// The loop that the CPU makes of a program. The compiler in jit/ and the interpreter in interpreter/ both implement it.
//
// One call of a loop evaluates the program over a rectangle of rows and columns. It knows no shape: the scheduler in
// elementwise/ cuts the index space into such rectangles, and copies the operands that a loop cannot address.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/program.h"

namespace kiln::detail::cpu {

/// How a loop reads one row of an input.
enum class InputAccess : std::uint8_t {
  /// The elements are adjacent.
  contiguous,
  /// One element holds for all rows.
  scalar,
  /// One element holds for the row, as when a column is broadcast.
  per_row,
};

constexpr bool is_repeated(InputAccess access) {
  return access == InputAccess::scalar || access == InputAccess::per_row;
}

/// What a loop does with the program's values. The interpreter only stores them.
enum class ResultUse : std::uint8_t {
  store,
  /// Stores them past the caches, where their address allows it. `finish_streaming` must follow on the same thread.
  stream,
  /// Stores the partial sums of each row, exactly as `SumKernels::partial_sums` would compute them.
  partial_sums,
};

/// All that a loop's code depends on, besides the instruction set.
struct LoopForm {
  /// A loop's operands are the program's inputs, then its side outputs, and then its result.
  std::size_t side_output_operand(std::size_t index) const { return inputs.size() + index; }
  std::size_t result_operand() const { return inputs.size() + program.side_outputs.size(); }

  const Program& program;
  std::span<const InputAccess> inputs;
  ResultUse result = ResultUse::store;
};

/// Where one operand's part of a rectangle is.
struct LoopOperand {
  std::byte* data;
  /// The distance between rows, in bytes.
  std::int64_t row_stride;
};

inline constexpr std::size_t max_loop_operands = max_program_leaves + max_side_outputs + 1;

/// The signature of a compiled loop. It may change `operands`. Neither `rows` nor `columns` is zero.
using LoopFunction = void (*)(LoopOperand* operands, const Bits* scalars, std::int64_t rows, std::int64_t columns);

}  // namespace kiln::detail::cpu
