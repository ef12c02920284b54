// What a device's memory needs on its way to or from another library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// Throws the `IndexError` that a read of `x` would, if a GPU has computed it from a bad index.
void check_readable(const AnyTensor& x);

/// Keeps `owner` until the kernels that may still use its memory have run, whichever library launched them.
std::shared_ptr<const void> until_idle(Device device, std::shared_ptr<const void> owner);

/// Takes in the memory of a device that another library has filled, on any stream.
void accept_memory(Device device, const std::byte* first, std::int64_t bytes);

}  // namespace kiln::detail
