// Depthwise convolution of row-major f32 images with a small square kernel, with vectors along the rows.
//
// It reads the input in place and transposes nothing, so it runs at about the speed of memory. It adds the terms in the
// order of depthwise.h, and so gives the same bits.
#pragma once

#include "backend/cpu/convolution/direct_problem.h"
#include "backend/program.h"

namespace kiln::detail::cpu {

/// Whether the problem is depthwise, has a kernel, and has rows that are at least a vector long.
bool suits_depthwise_rows(const DirectProblem& problem);

/// The weight must be finite and hold no zero, since this method multiplies every term.
void depthwise_along_rows(const DirectProblem& problem, const float* input, const float* weight,
                          const BoundProgram* epilogue, float* out);

}  // namespace kiln::detail::cpu
