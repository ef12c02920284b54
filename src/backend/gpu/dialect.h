// The language of the kernels: C that is both OpenCL 1.2 and CUDA once this prelude has named what differs.
#pragma once

#include <string>

#include "kiln/dtype.h"

namespace kiln::detail::gpu {

std::string dialect_prelude();

/// The type that stores `dtype`. Those of f16 and bf16 hold bits, and that of boolean 0 or 1.
const char* type_name(DType dtype);

}  // namespace kiln::detail::gpu
