// The instruction sets that the CPU kernels are compiled for, and the choice among them.
#pragma once

#include <string>
#include <vector>

namespace kiln::detail::cpu {

/// The Highway targets that were compiled in and that this machine can run, best first.
std::vector<std::string> available_targets();

/// Applies the cap of `KILN_INSTRUCTION_SET`, once, before the first kernel. Throws `ValueError` if it names no target.
void choose_target();

/// The target in use, which by default is the best that the cap allows.
std::string current_target();

/// Switches all later kernels to one of `available_targets()`. No kernel may be running. It is for tests and
/// benchmarks.
void use_target(const std::string& name);

}  // namespace kiln::detail::cpu
