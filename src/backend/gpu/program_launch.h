// Binding a program to a launch: finding its kernel by the program's value, and passing its arrays and scalars.
#pragma once

#include <optional>

#include "backend/gpu/launch.h"
#include "backend/program.h"

namespace kiln::detail::gpu {

/// The kernel that a program is fused into.
struct ProgramKernel {
  /// Empty for an element-wise kernel. All the text that the caller adds must follow from this and the program.
  std::optional<ReduceOp> reduction = {};
  /// The number of adjacent elements that a thread takes at once: 1 or 4.
  int width;
  /// The index of the first of those is always a multiple of the width.
  bool is_aligned;
};

/// Starts a launch that has the arguments of `program`, and whose body can use the macros of `render_program`. The
/// program's values are stored in `out` unless that is null. The program must outlive the launch.
Launch bind_program(GpuBackend& backend, const BoundProgram& program, const ProgramKernel& kernel, const Array* out);

}  // namespace kiln::detail::gpu
