/// \file
/// Which Kiln a program is linked with, and what it runs on here.
#pragma once

#include <string>

namespace kiln {

/// The library's version, such as "0.1.0".
[[nodiscard]] std::string version();

/// The SIMD instruction set that the CPU kernels use on this machine, by Highway's name for it: "AVX2", "NEON", ...
/// The environment variable `KILN_INSTRUCTION_SET` caps it at such a name. Throws `ValueError` if that is not one.
[[nodiscard]] std::string instruction_set();

/// "on" if Kiln compiles fused loops to machine code here. Otherwise it is "off: " and the reason, and an interpreter
/// gives the same results. Throws `ValueError` if the environment variable `KILN_JIT` is not 0, 1 or always.
[[nodiscard]] std::string compiler_status();

}  // namespace kiln
