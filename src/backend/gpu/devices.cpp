#include "backend/gpu/devices.h"

#include <cstdlib>
#include <mutex>
#include <utility>

#include "backend/gpu/driver_use.h"
#include "core/counters.h"
#include "core/fail.h"
#include "platform/process.h"

namespace kiln::detail::gpu {
namespace {

struct OpenDevices {
  std::mutex mutex;
  std::vector<std::pair<Device, GpuBackend*>> backends;
};

OpenDevices& open_devices() {
  static auto* const devices = new OpenDevices;
  return *devices;
}

Platform find_platform(DeviceType type) try {
#ifdef KILN_WITH_CUDA
  if (type == DeviceType::cuda) return cuda_platform();
#endif
#ifdef KILN_WITH_OPENCL
  if (type == DeviceType::opencl) return opencl_platform();
#endif
  return {.absence = fmt::format("Kiln was built without {}", type == DeviceType::cuda ? "CUDA" : "OpenCL")};
} catch (const DeviceError& error) {
  return {.absence = error.what()};
}

template <DeviceType Type>
const Platform& platform() {
  add_driver_use();
  static const auto* const found = new Platform(find_platform(Type));
  if (found->count == 0) remove_driver_use();
  return *found;
}

/// A driver's threads may still be compiling or running kernels when its own static objects are destroyed.
void wait_for_devices() noexcept try {
  for (GpuBackend* backend : open_backends()) backend->wait();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
}

/// When a child exits, CLBlast releases its programs there. That never ends if a thread of the driver had one locked at
/// the fork, as it has while it compiles.
void wait_for_opencl_devices() noexcept {
  // A thread that has launched nothing may be the driver's own, which must not wait for itself.
  if (counters().kernels == 0 || is_forked_child()) return;
  const std::unique_lock lock(open_devices().mutex, std::try_to_lock);
  if (!lock.owns_lock()) return;
  for (const auto& [device, backend] : open_devices().backends) {
    if (device.type() == DeviceType::opencl) backend->wait();
  }
}

}  // namespace

std::vector<Device> present_devices() {
  if (is_forked_child()) return {};
  std::vector<Device> all;
  all.reserve(static_cast<std::size_t>(platform<DeviceType::cuda>().count) +
              static_cast<std::size_t>(platform<DeviceType::opencl>().count));
  for (int i = 0; i < platform<DeviceType::cuda>().count; ++i) all.push_back(Device::cuda(i));
  for (int i = 0; i < platform<DeviceType::opencl>().count; ++i) all.push_back(Device::opencl(i));
  return all;
}

GpuBackend& backend_of(Device device) {
  if (is_forked_child()) {
    fail<DeviceError>(
        "{} cannot be used in a child of fork, since the parent had already started a GPU's driver; use the CPU here, "
        "or fork before the first use of a device",
        to_string(device));
  }
  const Platform& kind =
      device.type() == DeviceType::cuda ? platform<DeviceType::cuda>() : platform<DeviceType::opencl>();
  if (device.index() < 0 || device.index() >= kind.count) {
    fail<DeviceError>("there is no {}: {}", to_string(device),
                      kind.count == 0 ? kind.absence : fmt::format("their indices run from 0 to {}", kind.count - 1));
  }
  OpenDevices& open = open_devices();
  const std::lock_guard lock(open.mutex);
  for (const auto& [known, backend] : open.backends) {
    if (known == device) return *backend;
  }
  open.backends.reserve(open.backends.size() + 1);
  auto* backend = new GpuBackend(kind.open(device.index()), device);
  open.backends.emplace_back(device, backend);
  static_cast<void>(std::atexit(wait_for_devices));
  if (device.type() == DeviceType::opencl) call_before_fork(wait_for_opencl_devices);
  return *backend;
}

std::vector<GpuBackend*> open_backends() {
  if (!is_driver_in_use() || is_forked_child()) return {};
  const std::lock_guard lock(open_devices().mutex);
  std::vector<GpuBackend*> all;
  all.reserve(open_devices().backends.size());
  for (const auto& [device, backend] : open_devices().backends) all.push_back(backend);
  return all;
}

}  // namespace kiln::detail::gpu
