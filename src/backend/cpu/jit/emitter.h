// The compiler's last step: the machine code of a whole loop. Each architecture's emitter has a folder here.
#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/jit/loop_code.h"

namespace kiln::detail::cpu::jit {

/// Constants and then instructions, which work at any address that is aligned to a cache line.
struct EmittedLoop {
  std::vector<std::byte> bytes;
  /// Where the `LoopFunction` begins.
  std::size_t entry = 0;
};

constexpr int x86_registers(bool is_avx512) { return is_avx512 ? 31 : 15; }

EmittedLoop emit_x86(const LoopForm& form, const LoopCode& loop, bool is_avx512);

}  // namespace kiln::detail::cpu::jit
