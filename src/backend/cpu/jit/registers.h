// The compiler's third step: giving the values of unrolled code their vector registers.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backend/cpu/jit/vector_code.h"

namespace kiln::detail::cpu::jit {

struct Location {
  enum class Kind : std::uint8_t {
    none,
    /// The index is the register's number.
    in_register,
    /// The index is that of an invariant's node, whose vector the loop keeps in memory.
    invariant,
    /// The index is that of a slot on the stack.
    spilled,
    /// The index is that of a load's node, whose elements need no widening.
    input,
  };

  Kind kind = Kind::none;
  std::int32_t index = 0;
};

/// One operation with its registers. The target may be the register of any source. Only one source may be in memory:
/// the second, or the third of a fused multiply-add.
struct Operation {
  Node node;
  int target = 0;
  std::array<Location, 4> sources;
};

struct AllocatedCode {
  /// The unrolled code, to which locations refer.
  VectorCode nodes;
  std::vector<Operation> operations;
  int spill_slots = 0;
  bool is_tail = false;
};

/// The most values of unrolled code that need a register at one time, without its invariants.
int register_pressure(const VectorCode& code);

/// Uses the registers below `free_registers`. The invariants that `resident` lists are in the registers from there on.
/// In a tail, inputs must not be read as whole vectors.
AllocatedCode allocate_registers(VectorCode code, bool is_tail, int free_registers, std::span<const NodeId> resident);

}  // namespace kiln::detail::cpu::jit
