// The 8-bit floats of safetensors and PyTorch. Kiln has no such dtypes, and widens them to f32, which holds each
// exactly.
#pragma once

#include <cstdint>

#include "core/memory/memory.h"
#include "io/common/medium.h"

namespace kiln::detail::io {

/// The names are PyTorch's. They give the bits of the exponent and of the mantissa, then "fn" if there are no
/// infinities, "uz" if there is no negative zero, and "u" if there is no sign.
enum class Float8 : std::uint8_t { e4m3fn, e4m3fnuz, e5m2, e5m2fnuz, e8m0fnu };

/// Returns one f32 for each byte of `codes`.
Memory widened_float8(Bytes codes, Float8 type);

}  // namespace kiln::detail::io
