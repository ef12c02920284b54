// A 3x3 convolution of stride 1 in f32, and its transpose, by Winograd's F(4x4, 3x3).
//
// The method transforms 6x6 input tiles and the filters, multiplies them point by point, sums over the input channels,
// and transforms the sums back into 4x4 output tiles. It is less accurate than a direct sum, so each output is checked,
// and is computed again directly if the method's rounding errors could show in it.
//
// winograd.cpp is the driver, and winograd_tiling.h divides the images. winograd_kernels.cpp has the transforms and the
// products, winograd_guard-inl.h the accuracy check, and winograd_fallback.h the direct recomputation.
#pragma once

#include "backend/cpu/convolution/direct_problem.h"
#include "backend/program.h"

namespace kiln::detail::cpu {

/// Whether to use the method. It is not used for few channels, where it is slower; for a weight with zeros, whose
/// outputs would all be recomputed; or for a weight of whole numbers, whose sums the direct method may get exactly. The
/// answer does not depend on the batch size.
bool suits_winograd(const DirectProblem& problem, const float* weight);

void convolve_by_winograd(const DirectProblem& problem, const float* input, const Array& weight,
                          const BoundProgram* epilogue, float* out);

}  // namespace kiln::detail::cpu
