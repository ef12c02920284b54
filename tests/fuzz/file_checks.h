// What the fuzz target of each file format asks of its reader.
#pragma once

#include <cstddef>
#include <cstdint>

#include "io/common/entry.h"

namespace kiln::fuzz {

using Reader = detail::io::Contents (*)(const detail::io::Source& source);

/// Reads the bytes as a file, then its metadata and its small tensors. A `FileError` with a printable message is the
/// only failure allowed; any other ends the process.
void exercise(Reader read, const std::uint8_t* data, std::size_t size);

}  // namespace kiln::fuzz
