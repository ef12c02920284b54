// Moving elements between the host and a device.
#pragma once

#include <cstddef>
#include <optional>

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// An untracked copy on `device` of `x`, which is elsewhere and is not quantized. It has no value if `x` has none.
AnyTensor transferred(Device device, const AnyTensor& x);

/// Writes the elements of `x`, which is neither empty nor quantized, to row-major host memory as `dtype`.
void read_to_host(const AnyTensor& x, DType dtype, std::byte* host);

/// `x` itself if it is on `device`, or without one on the default device. Else a copy that is.
AnyTensor on_device(AnyTensor x, std::optional<Device> device);

}  // namespace kiln::detail
