// Finding the libraries of the CUDA toolkit on the machine that runs the program.
#pragma once

#include <string_view>

#include "platform/shared_library.h"

namespace kiln::detail::gpu {

/// Loads the newest major version of a library such as "nvrtc" that NVIDIA's driver can run, from 12 on. Throws
/// `DeviceError` if there is none.
SharedLibrary toolkit_library(std::string_view name);

}  // namespace kiln::detail::gpu
