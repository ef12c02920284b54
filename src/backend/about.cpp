// The library's version, and the instruction set that its kernels use.
#include "kiln/about.h"

#include "backend/cpu/simd/targets.h"

namespace kiln {

// The top-level CMakeLists.txt states it too, and a test compares the two.
std::string version() { return "0.1.0"; }

std::string instruction_set() { return detail::cpu::current_target(); }

}  // namespace kiln
