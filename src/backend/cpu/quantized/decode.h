// The part of `Backend::gather` that reads a quantized source.
#pragma once

#include "backend/backend.h"

namespace kiln::detail::cpu {

bool gather_values(const Array& source, const IndexArray& indices, float* out);

}  // namespace kiln::detail::cpu
