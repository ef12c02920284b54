// From a checkpoint's nested containers and objects to tensors and metadata under dotted names.
#pragma once

#include "io/common/entry.h"
#include "io/pytorch/pickle.h"
#include "io/pytorch/storage.h"

namespace kiln::detail::io {

/// The tensors and values in the nested containers and objects of `pickle`, under dotted names.
Contents flattened(const Source& source, const pickle::Pickle& pickle, const TorchStorages& storages);

}  // namespace kiln::detail::io
