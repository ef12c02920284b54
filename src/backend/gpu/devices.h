// Finding and opening the GPUs. Nothing is loaded before one of these is called.
#pragma once

#include <vector>

#include "backend/gpu/gpu_backend.h"
#include "kiln/device.h"

namespace kiln::detail::gpu {

/// Those of CUDA, and then those of OpenCL.
std::vector<Device> present_devices();

/// Throws `DeviceError`, with the reason, if the device is not present.
GpuBackend& backend_of(Device device);

/// The back ends that `backend_of` has given so far.
std::vector<GpuBackend*> open_backends();

}  // namespace kiln::detail::gpu
