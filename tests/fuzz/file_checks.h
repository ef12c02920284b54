// What the fuzz target of each file format asks of its reader.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "io/common/entry.h"

namespace kiln::fuzz {

using Reader = detail::io::Contents (*)(const detail::io::Source& source);

/// Reads the bytes as a file, then its metadata and its small tensors. A `FileError` with a printable message is the
/// only failure allowed; any other ends the process.
void exercise(Reader read, const std::uint8_t* data, std::size_t size);

/// The same for a file that is open already.
void exercise(const TensorFile& file);

/// Ends the process if the message has a control character or is not UTF-8.
void check_message(std::string_view message);

}  // namespace kiln::fuzz
