// Finding and opening the GPUs. No driver is loaded before one of these functions is called.
#pragma once

#include <vector>

#include "backend/gpu/gpu_backend.h"
#include "kiln/device.h"

namespace kiln::detail::gpu {

/// The CUDA devices, followed by the OpenCL ones.
std::vector<Device> present_devices();

/// Throws `DeviceError`, with the reason, if the device is not present.
GpuBackend& backend_of(Device device);

/// The back ends that `backend_of` has given so far.
std::vector<GpuBackend*> open_backends();

}  // namespace kiln::detail::gpu
