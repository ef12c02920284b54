#include "backend/cpu/fast_kernels.h"

namespace kiln::detail::cpu {

const AttentionKernels* attention_kernels() { return nullptr; }

}  // namespace kiln::detail::cpu
