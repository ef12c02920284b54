// The library's version, the instruction set that its kernels use, and whether it compiles loops.
#include "kiln/about.h"

#include "backend/cpu/jit/compiler.h"
#include "backend/cpu/simd/targets.h"

namespace kiln {

// The top-level CMakeLists.txt states it too, and a test compares the two.
std::string version() { return "0.1.0"; }

std::string instruction_set() { return detail::cpu::current_target(); }

std::string compiler_status() {
  detail::cpu::choose_target();
  return detail::cpu::jit::status();
}

}  // namespace kiln
