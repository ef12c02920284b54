// A GGUF model that is split into files named `name-00001-of-00003.gguf`.
#pragma once

#include <optional>
#include <string>

#include "core/function_ref.h"
#include "io/common/entry.h"
#include "io/common/source.h"

namespace kiln::detail::io {

/// Opens the part at a path. It gives nothing if there is no such file.
using PartOpener = FunctionRef<std::optional<Source>(const std::string& path)>;

/// Reads a GGUF file. If both its name and its metadata say that it is a part of a split model, this opens the other
/// parts too, and gives the whole model without the `split.*` keys.
Contents read_gguf_model(const Source& source, PartOpener open_part);

}  // namespace kiln::detail::io
