// The two containers of torch.save: a zip archive, and before PyTorch 1.6 a series of pickles followed by the storages.
#pragma once

#include <memory>

#include "io/common/entry.h"
#include "io/common/source.h"
#include "io/zip/archive.h"

namespace kiln::detail::io {

bool holds_checkpoint(const ZipReader& archive);
Contents read_zip_checkpoint(const std::shared_ptr<const ZipReader>& archive);

/// Whether `source` starts as torch.save's files did before PyTorch 1.6.
bool is_legacy_checkpoint(const Source& source);
Contents read_legacy_checkpoint(const Source& source);

}  // namespace kiln::detail::io
