// Finds the back end of a device, and launches its kernels.
#include <atomic>

#include "backend/backend.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/simd/targets.h"
#include "backend/gpu/devices.h"
#include "backend/trace.h"
#include "core/counters.h"

namespace kiln::detail {
namespace {

/// What `launch_on` returns for the CPU, once that is known.
constinit std::atomic<Backend*> launched_on_cpu{nullptr};

[[gnu::noinline]] Backend& find_launched(Device device) {
  Backend& backend = is_tracing() ? traced_backend(device) : backend_for(device);
  if (device == Device::cpu()) launched_on_cpu.store(&backend, std::memory_order_release);
  return backend;
}

}  // namespace

Backend& backend_for(Device device) {
  if (device != Device::cpu()) return gpu::backend_of(device);
  static cpu::CpuBackend cpu_backend = [] {
    cpu::choose_target();
    return cpu::CpuBackend();
  }();
  return cpu_backend;
}

Backend& launch_on(Device device, std::int64_t elements, const DefaultFloatingPointMode& /*mode*/) {
  Counters& done = counters();
  ++done.kernels;
  done.elements += elements;
  Backend* known = device == Device::cpu() ? launched_on_cpu.load(std::memory_order_acquire) : nullptr;
  return known != nullptr ? *known : find_launched(device);
}

}  // namespace kiln::detail
