// What the calls that rebuild PyTorch's tensors mean.
#pragma once

#include <string>

#include "io/common/entry.h"
#include "io/pytorch/pickle.h"
#include "io/pytorch/storage.h"

namespace kiln::detail::io {

/// The storages that `pickle` refers to, which are yet to be told how to read.
TorchStorages declared_storages(const pickle::Pickle& pickle);

/// Whether the object is a tensor, a parameter or a storage.
bool is_torch_tensor(const pickle::Object& object);

/// Makes the entry of an object that `is_torch_tensor` accepts. Throws `FileError` if it is damaged.
Entry torch_entry(const Source& source, const TorchStorages& storages, const std::string& name,
                  const pickle::Object& object);

}  // namespace kiln::detail::io
