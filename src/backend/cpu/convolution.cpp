#include "backend/cpu/fast_kernels.h"

namespace kiln::detail::cpu {

const ConvolutionKernels* convolution_kernels() { return nullptr; }

}  // namespace kiln::detail::cpu
