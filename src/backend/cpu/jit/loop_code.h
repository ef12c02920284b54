// A whole loop, ready for an emitter: its body, unrolled in three ways and with registers.
#pragma once

#include <optional>
#include <vector>

#include "backend/cpu/jit/registers.h"
#include "backend/cpu/loop.h"

namespace kiln::detail::cpu::jit {

/// Each row is covered by passes of `main`, then by passes of `single`, and then by `tail` if a part of a vector is
/// left.
struct LoopCode {
  /// The vectors of one pass of `main`. If that is 1, `single` is empty.
  int main_vectors = 1;
  AllocatedCode main;
  AllocatedCode single;
  AllocatedCode tail;

  /// The invariants that stay in registers, which are those from `first_resident` on.
  std::vector<NodeId> resident;
  int first_resident = 0;
  /// The partial sums are in this many registers, from `first_accumulator` on.
  int accumulators = 0;
  int first_accumulator = 0;
};

/// `registers` is the number that the emitter does not keep for itself.
///
/// Returns nothing if the code would be so long that compiling it took a millisecond. Such a program spends its time in
/// transcendental functions, which the interpreter runs about as fast.
std::optional<LoopCode> make_loop_code(const LoopForm& form, int registers);

}  // namespace kiln::detail::cpu::jit
