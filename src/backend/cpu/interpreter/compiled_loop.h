// Compiling a program into a loop of calls to the CPU's kernels.
//
// The loop works through the index space in chunks that stay in L1. Each sequence of float arithmetic is one call of
// the register interpreter, and any other operation is one call of a block kernel. Both find their operands through
// numbered slots. A slot points into an input whose elements are adjacent or all the same, or else to a temporary.
//
// A compiled loop knows no size, address or scalar. bound_loop.h adds those, and runner.h runs the result.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backend/cpu/interpreter/block_kernels.h"
#include "backend/cpu/interpreter/interpreter_kernels.h"
#include "backend/program.h"
#include "backend/program_cache.h"

namespace kiln::detail::cpu {

using Slot = std::uint16_t;

/// Every input and scalar has a slot and may have a temporary, and fewer values than that are live at once.
inline constexpr int max_slots = 3 * max_program_leaves;

/// The slot that receives the program's values.
inline constexpr Slot result_slot = 0;

/// How a loop reads one chunk of an input.
enum class InputAccess : std::uint8_t {
  /// The elements are adjacent, and are read in place.
  contiguous,
  /// The same, but the input is too large for L2, so the interpreter prefetches it.
  prefetched,
  /// The whole input is one element.
  scalar,
  /// Each chunk repeats one element, as when a column is broadcast along long rows.
  scalar_per_chunk,
  /// The elements are copied to a temporary first.
  gathered,
};

/// The loop numbers its operands: first the program's inputs, then its constants, and then its side outputs.
struct CompiledLoop {
  /// Connects a slot with an operand.
  struct Binding {
    Slot slot;
    std::uint16_t operand;
  };

  /// A temporary that repeats a scalar operand, since block kernels take no scalars. It is filled once.
  struct Broadcast {
    Slot slot;
    std::uint16_t operand;
    DType dtype;
  };

  /// A call of the interpreter, a call of a block kernel, or else a copy of a chunk of an operand.
  struct Step {
    Interpreter interpreter = nullptr;
    BlockKernel kernel = nullptr;
    /// The interpreter's first bytecode, or the operand to copy.
    std::uint32_t index = 0;
    Slot out = 0;
    std::array<Slot, 3> in = {};
  };

  /// The slots that point into an operand, at the start of each chunk.
  std::vector<Binding> bindings;
  /// The slots that point to a scalar, and so are the same for all chunks.
  std::vector<Binding> scalars;
  std::vector<Slot> temporaries;
  std::vector<Broadcast> broadcasts;
  /// The largest element size among the temporaries and the broadcasts.
  std::int64_t widest_temporary = 0;

  std::vector<Step> steps;
  std::vector<Bytecode> code;
  /// A variant of `code` that stores partial sums instead of the results. It is empty unless the interpreter stores
  /// them.
  std::vector<Bytecode> partial_sum_code;
};

using LoopCache = ProgramCache<CompiledLoop>;

/// The process's compiled loops.
LoopCache& loop_cache();

/// Returns the loop for the current Highway target, and compiles it unless it is in the cache. If it `streams`, the
/// loop may write its results past the caches.
Ref<const LoopCache::Entry> compile_loop(const Program& program, std::span<const InputAccess> inputs, bool streams);

}  // namespace kiln::detail::cpu
