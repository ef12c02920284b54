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

}  // namespace kiln
