// safetensors: the length of a JSON header, the header, and row-major tensors that tile the rest of the file.
#pragma once

#include "io/common/entry.h"
#include "io/common/sink.h"
#include "io/common/source.h"
#include "kiln/metadata.h"

namespace kiln::detail::io {

Contents read_safetensors(const Source& source);

void write_safetensors(Sink& sink, const LazyTensors& tensors, const Metadata& given_metadata);

}  // namespace kiln::detail::io
