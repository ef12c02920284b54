// The source text that decodes one element of a block in each of GGUF's formats.
#pragma once

#include <string>

#include "core/quantization/scheme.h"

namespace kiln::detail::gpu {

/// Defines `NAME_code(b, i)` and `NAME_value(b, i)` for element `i` of the block at `b`, where NAME is the name of the
/// format. A kernel may contain the text several times.
std::string block_decoder(const SchemeFormat& format);

}  // namespace kiln::detail::gpu
