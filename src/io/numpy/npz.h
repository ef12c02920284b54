// The .npz file, which is a zip archive of .npy members.
#pragma once

#include <memory>

#include "io/common/entry.h"
#include "io/common/sink.h"
#include "io/zip/archive.h"

namespace kiln::detail::io {

Contents read_npz(const std::shared_ptr<const ZipReader>& archive);

/// No tensor may be quantized.
void write_npz(Sink& sink, const LazyTensors& tensors, bool compress);

}  // namespace kiln::detail::io
