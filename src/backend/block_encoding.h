// Making the blocks of GGUF's types. Their bytes are fixed to the last bit, so the host makes them for every device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/quantization/scheme.h"

namespace kiln::detail {

/// In rising order of how bad it is.
enum class Encoding : std::uint8_t { done, beyond_f16, not_finite };

/// `format` has blocks, and `values` fill a whole number of them. `out` is unfinished unless it is done.
Encoding encode_blocks(const SchemeFormat& format, std::span<const float> values, std::byte* out);

}  // namespace kiln::detail
