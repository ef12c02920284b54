// The interpreter, which runs a loop where the compiler cannot or need not, and is the compiler's oracle in the tests.
//
// It works through each row in chunks that stay in L1. Each sequence of float arithmetic is one call of the register
// interpreter, and any other operation is one call of a block kernel. Both find their operands through numbered slots.
// The first slots are the loop's operands, the next are its scalars, and the others point to temporaries.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/interpreter/interpreter_kernels.h"
#include "backend/cpu/loop.h"
#include "backend/program_cache.h"

namespace kiln::detail::cpu {

using Slot = std::uint16_t;

struct InterpretedLoop {
  /// A temporary that repeats one element, since block kernels take no scalars.
  struct Broadcast {
    Slot slot;
    Slot element;
    std::uint8_t size;
    bool changes_with_row;
  };

  /// A call of the register interpreter, a call of a block kernel, or else a copy.
  struct Step {
    Interpreter interpreter = nullptr;
    BlockKernel kernel = nullptr;
    /// The register interpreter's first bytecode.
    std::uint32_t first = 0;
    Slot out = 0;
    std::array<Slot, 3> in = {};
  };

  /// Does what a `LoopFunction` does. `workspace` is aligned, and has `workspace_bytes()`.
  void run(const LoopOperand* operands, const Bits* scalars, std::int64_t rows, std::int64_t columns,
           std::byte* workspace) const;

  std::int64_t workspace_bytes() const { return temporaries * temporary_bytes; }

  /// For each operand, the bytes from one column to the next.
  std::vector<std::uint8_t> column_strides;
  Slot scalar_count = 0;
  Slot temporaries = 0;
  std::int64_t chunk_length = 0;
  std::int64_t temporary_bytes = 0;
  std::vector<Broadcast> broadcasts;
  std::vector<Step> steps;
  std::vector<Bytecode> code;
};

/// No loop needs a larger workspace.
inline constexpr std::int64_t max_interpreter_workspace = std::int64_t{32} << 10;

/// Each leaf and each operation has at most one temporary.
inline constexpr std::size_t max_temporaries = max_program_leaves + max_side_outputs;

using InterpreterCache = ProgramCache<InterpretedLoop>;
InterpreterCache& interpreter_cache();

/// Returns the loop for the current Highway target, and makes it unless it is in the cache. It stores its results,
/// whatever `form.result` is. The program has more than one instruction.
Ref<const InterpreterCache::Entry> interpreted_loop(const LoopForm& form);

}  // namespace kiln::detail::cpu
