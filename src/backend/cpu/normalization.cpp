#include "backend/cpu/fast_kernels.h"

namespace kiln::detail::cpu {

const NormalizationKernels* normalization_kernels() { return nullptr; }

}  // namespace kiln::detail::cpu
