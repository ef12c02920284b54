// A 3x3 convolution and its transpose by Winograd's F(4x4, 3x3). Each output is checked, and is summed directly if the
// method's rounding errors could show in it.
#pragma once

#include "backend/convolution.h"

namespace kiln::detail::cpu {

/// Whether the method pays. It does not for few channels, for a masked weight, whose outputs would all be summed
/// directly, or for a weight of whole numbers, whose sums the direct method may get exactly. The batch has no say.
bool suits_winograd(const Convolution& convolution, bool transposed, const float* weight);

/// The output from the input or, if `transposed`, the input from the output.
void convolve_by_winograd(const Convolution& convolution, bool transposed, const float* planes, const float* weight,
                          const BoundProgram* epilogue, float* out);

}  // namespace kiln::detail::cpu
