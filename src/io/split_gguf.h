// A GGUF model that is split into files named `name-00001-of-00003.gguf`.
#pragma once

#include "io/common/entry.h"
#include "io/common/source.h"

namespace kiln::detail::io {

/// Reads a GGUF file. If both its name and its metadata say that it is a part of a split model, this opens the other
/// parts too, and gives the whole model without the `split.*` keys.
Contents read_gguf_model(const Source& source, const LoadOptions& options);

}  // namespace kiln::detail::io
