// The part of `Backend::gather` that reads a quantized source, as an embedding lookup does.
#pragma once

#include "backend/backend.h"

namespace kiln::detail::cpu {

/// Dequantizes only the selected elements. It returns false if an index is out of range.
bool gather_quantized(const Array& source, const IndexArray& indices, float* out);

}  // namespace kiln::detail::cpu
