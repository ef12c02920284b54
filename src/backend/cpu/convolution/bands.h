// Small square windows on row-major f32 planes, with vectors along the rows: depthwise convolution and max pooling.
//
// A *band* is some rows of one plane. Its input is read in place and nothing is transposed, so it runs at about the
// speed of memory. The terms are added in the order of depthwise.h, which therefore gives the same bits.
#pragma once

#include <cstdint>

#include "backend/cpu/convolution/direct_problem.h"
#include "backend/program.h"

namespace kiln::detail::cpu {

/// Whether the problem is depthwise, and there is a kernel for its windows and the length of its rows.
bool suits_bands(const DirectProblem& problem);

/// The weight must be finite and hold no zero, since this method multiplies every term.
void convolve_in_bands(const DirectProblem& problem, const float* input, const float* weight,
                       const BoundProgram* epilogue, float* out);

/// Finds the first largest element or NaN of each window, and its index in its plane unless `indices` is null. If there
/// is no kernel for that, it does nothing and returns false.
bool try_max_pool_in_bands(const DirectProblem& problem, const float* input, float* out, std::int32_t* indices);

}  // namespace kiln::detail::cpu
