// The three directions of a 3x3 convolution by Winograd's F(4x4, 3x3).
//
// Each returns false, with its result and that of the epilogue unfinished, where the direct method is the better one:
// for other shapes, for few channels, for whole numbers, whose sums the direct method gets exactly, and where a result
// is not finite, since a tile would spread that to all its outputs.
#pragma once

#include "backend/convolution_kernels.h"

namespace kiln::detail::cpu {

/// The output from the input or, if `transposed`, the input from the output.
[[nodiscard]] bool convolve_by_tiles(const Convolution& convolution, bool transposed, const float* planes,
                                     const float* weight, const Program* epilogue, float* out);

[[nodiscard]] bool weight_by_tiles(const Convolution& convolution, const float* input, const float* output, float* out);

}  // namespace kiln::detail::cpu
