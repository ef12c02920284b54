// The rules that every write follows.
#pragma once

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// Throws if `x` is quantized, overlaps itself, or shares storage with a tracked tensor while recording is enabled.
/// `alternative` is how to get the same values without a write.
void check_writable(const char* operation, const AnyTensor& x, const char* alternative);

}  // namespace kiln::detail
