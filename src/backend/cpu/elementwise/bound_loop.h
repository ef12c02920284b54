// Binding a compiled loop to the arrays, scalars and size of one launch.
#pragma once

#include <cstdint>

#include "backend/cpu/interpreter/compiled_loop.h"
#include "backend/cpu/strided/strided_view.h"
#include "backend/program.h"
#include "core/storage/block.h"

namespace kiln::detail::cpu {

/// The most elements that `Runner::read` gives at once, unless they are one run of a plain load.
inline constexpr std::int64_t max_read = 2048;

/// A run of adjacent elements that is this long is worth a chunk of its own. Shorter runs are copied together into a
/// temporary.
inline constexpr std::int64_t long_run = 256;

/// All that the threads of one launch share. Each of them runs it through a `Runner`.
struct BoundLoop {
  /// Chooses how to read each input, finds or compiles the loop for that choice, and allocates all the memory that it
  /// needs. The program must outlive the loop, and inputs that are broadcast must have their values by now. If the loop
  /// `streams`, results may be written past the caches, and each thread must end with `finish_streaming`.
  explicit BoundLoop(const BoundProgram& program, bool streams = false);

  const CompiledLoop& compiled() const { return entry->compiled; }
  std::int64_t read_bytes() const { return max_read * result_size; }

  Ref<const LoopCache::Entry> entry;
  /// The inputs, constants and side outputs, as `CompiledLoop` numbers them.
  PoolVector<StridedView> operands;
  /// For each of `CompiledLoop::broadcasts`, the index of the first one with the same bits. They share a temporary.
  PoolVector<std::uint16_t> first_equal_broadcast;
  /// The tiled copies of short inputs that are broadcast.
  PoolVector<Memory> tiles;
  /// The workspace of the thread that bound the loop, whose stack may be small. The pool's workers have their own.
  Memory workspace;

  std::int64_t count;
  /// No chunk crosses a multiple of this, since an input that is read in place jumps there.
  std::int64_t row_length;
  std::int64_t chunk_length;
  /// The size of each temporary.
  std::int64_t temporary_bytes = 0;
  DType dtype;
  std::int64_t result_size;
  /// The program only loads runs of adjacent elements, so its values can be read where they are.
  bool is_plain_load = false;
};

}  // namespace kiln::detail::cpu
