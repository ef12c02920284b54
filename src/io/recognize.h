// Telling what a file is from its first bytes.
#pragma once

#include <cstdint>

#include "io/common/source.h"

namespace kiln::detail::io {

enum class Container : std::uint8_t { safetensors, gguf, npy, zip, legacy_checkpoint, json };

/// For anything else it throws `FileError`, which names the format if that is well known.
Container recognize(const Source& source);

}  // namespace kiln::detail::io
