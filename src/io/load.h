// Choosing the reader for a file by its content. Every reader throws `FileError`.
#pragma once

#include "io/common/entry.h"
#include "io/common/source.h"

namespace kiln::detail::io {

/// Reads a file of any format. It opens no other file, so it refuses an index of shards.
Contents read_any(const Source& source);

/// Reads a zip archive as a PyTorch checkpoint or as an .npz, depending on its members.
Contents read_zip(const Source& source);

}  // namespace kiln::detail::io
