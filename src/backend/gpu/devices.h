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

/// Whether this process is a child of `fork` whose parent had started a driver. The driver's threads do not exist here,
/// and its locks may be held for ever, so no device is present and nothing may call a back end.
bool is_forked_child() noexcept;

/// The back ends that `backend_of` has given so far.
std::vector<GpuBackend*> open_backends();

}  // namespace kiln::detail::gpu
