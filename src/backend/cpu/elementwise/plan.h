// A program translated into calls of the CPU's kernels.
//
// A plan works through the index space in chunks that stay in L1. Each stretch of float arithmetic is one call of the
// register interpreter; any other operation is one call of a block kernel. Both find their operands through numbered
// slots, which point into an input where its elements are adjacent or all the same, and else to a temporary.
#pragma once

#include <array>
#include <cstdint>

#include "backend/cpu/elementwise/block_kernels.h"
#include "backend/cpu/elementwise/interpreter_kernels.h"
#include "backend/cpu/strided/walk.h"
#include "backend/program.h"
#include "core/storage/block.h"

namespace kiln::detail::cpu {

using Slot = std::uint16_t;

/// Every leaf has a slot and may have a temporary, and fewer values than that are live at once.
inline constexpr int max_slots = 3 * max_program_leaves;

/// What all the temporaries of one thread may take.
inline constexpr std::int64_t max_scratch_bytes = std::int64_t{64} << 10;

/// The most elements that `Runner::read` gives at once, unless they are one run of a plain load.
inline constexpr std::int64_t max_read = 2048;

/// A run this long is worth a chunk of its own. Shorter ones are copied together into a temporary.
inline constexpr std::int64_t long_run = 256;

struct Plan {
  /// The program must outlive the plan, and inputs that are broadcast must have their values by now. If it `streams`,
  /// results may be written past the caches, and each thread must end with `finish_streaming`.
  explicit Plan(const BoundProgram& program, bool streams = false);

  /// Lets `Runner::partial_sums` take the results straight from the registers, if they end there.
  void prepare_partial_sums();

  std::int64_t read_bytes() const { return max_read * result_size; }

  /// Where the program's values go.
  static constexpr Slot result_slot = 0;

  /// A walk that a slot points into.
  struct Binding {
    Slot slot;
    std::uint16_t walk;
  };

  /// One of: a call of the interpreter, a call of a block kernel, or a copy of a chunk of an input.
  struct Step {
    Interpreter interpreter = nullptr;
    BlockKernel kernel = nullptr;
    /// The first code for the interpreter, or the walk to copy.
    std::uint32_t index = 0;
    Slot out = 0;
    std::array<Slot, 3> operands = {};
  };

  /// Of each input, constant and side output.
  PoolVector<Walk> walks;
  PoolVector<Binding> bindings;
  PoolVector<Slot> temporaries;
  /// Temporaries that hold one value throughout, and are filled once.
  PoolVector<Binding> invariants;
  /// Short broadcast inputs, written out.
  PoolVector<Memory> patterns;
  PoolVector<Step> steps;
  PoolVector<Code> code;
  PoolVector<Code> partial_sum_code;
  /// For the runner of the thread that made the plan, whose stack may be small. Workers have their own.
  Memory workspace;

  std::int64_t count;
  /// No chunk crosses a multiple of this, where some bound input jumps.
  std::int64_t row_length;
  std::int64_t chunk_length;
  std::int64_t temporary_bytes = 0;
  DType dtype;
  std::int64_t result_size;
  bool streams_result;
  /// The program only loads runs of adjacent elements, so its values can be read where they are.
  bool is_plain_load = false;
};

}  // namespace kiln::detail::cpu
