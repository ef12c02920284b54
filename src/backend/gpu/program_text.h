// A program in the dialect.
#pragma once

#include "backend/gpu/launch.h"
#include "backend/program.h"

namespace kiln::detail::gpu {

/// How a kernel goes through a program's row-major indices.
struct Stepping {
  /// The adjacent elements that a thread takes at once: 1 or 4.
  int width;
  /// The first of those is always at a multiple of the width.
  bool is_aligned;
};

/// Declares `T`, the type of the program's values, `WIDTH`, and the macro `EVALUATE`. That takes the variables `at`, an
/// index, and `valid`, the number of elements from there on, up to `WIDTH`. It leaves their values in `result[]`, and
/// writes the side outputs, and `out` unless that is null.
void declare_program(Launch& launch, const BoundProgram& program, Stepping stepping, const Array* out);

}  // namespace kiln::detail::gpu
