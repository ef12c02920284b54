// The compiler's second step: repeating the body for several vectors, with one node for each register.
#pragma once

#include "backend/cpu/jit/vector_code.h"

namespace kiln::detail::cpu::jit {

/// A loop that sums is unrolled this far, or not at all.
inline constexpr int max_unrolled = 4;

struct Unrolling {
  /// How many times the body is repeated, which is a power of two.
  int vectors = 1;
  /// How many of those advance together, one operation at a time. The processor cannot look far enough ahead to
  /// overlap long chains of operations that follow each other.
  int interleaved = 1;
  /// The vector is the last of its row, and is not full.
  bool is_tail = false;
};

/// The unrolled code begins with the invariants of `body`, in their order, so that they have the same indices in every
/// unrolling.
VectorCode unroll(const VectorCode& body, const Unrolling& unrolling);

}  // namespace kiln::detail::cpu::jit
