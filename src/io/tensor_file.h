// Making a `TensorFile`, which finds tensors by name, of what a format's reader has found.
#pragma once

#include <string>

#include "io/common/entry.h"
#include "kiln/files.h"

namespace kiln::detail::io {

/// Throws `FileError` if a name occurs twice, or there are too many tensors.
TensorFile opened(const std::string& path, Contents contents);

}  // namespace kiln::detail::io
