// Compiling a kernel for an NVIDIA card. No card has to be present.
#pragma once

#include <string>

namespace kiln::detail::gpu {

/// Returns text such as "NVRTC 13.0".
std::string nvrtc_version();

/// Returns the binary for a compute capability such as 90, or PTX if NVRTC is older than the card. Throws
/// `DeviceError`.
std::string compile_for_cuda(const std::string& source, int capability);

}  // namespace kiln::detail::gpu
