#include "backend/cpu/fast_kernels.h"

namespace kiln::detail::cpu {

const PoolingKernels* pooling_kernels() { return nullptr; }

}  // namespace kiln::detail::cpu
