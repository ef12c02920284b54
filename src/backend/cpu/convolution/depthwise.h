// Depthwise convolution in f32, its transpose and the gradient of its weight, with vectors across the channels.
//
// All lanes then share one geometry, so the same loops serve any stride and any size of image. The input is transposed
// into a patch on the way in (`VectorPatch`), and the sums on the way out.
#pragma once

#include "backend/cpu/convolution/direct_problem.h"
#include "backend/program.h"

namespace kiln::detail::cpu {

/// Whether each group has one channel on each side, and there are enough groups to fill vectors.
bool suits_depthwise(const DirectProblem& problem);

void depthwise_convolution(const DirectProblem& problem, const float* input, const float* weight,
                           const BoundProgram* epilogue, float* out);

/// Computes the gradient of the weight from the input and the row-major gradient of the output.
void depthwise_weight_gradient(const DirectProblem& problem, const float* input, const float* output, float* out);

}  // namespace kiln::detail::cpu
