// Finds the back end of a device, and launches its kernels.
#include "backend/backend.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/simd/targets.h"
#include "backend/gpu/devices.h"
#include "backend/trace.h"
#include "core/counters.h"

namespace kiln::detail {

Backend& backend_for(Device device) {
  if (device != Device::cpu()) return gpu::backend_of(device);
  static cpu::CpuBackend cpu_backend = [] {
    cpu::choose_target();
    return cpu::CpuBackend();
  }();
  return cpu_backend;
}

Backend& launch_on(Device device, std::int64_t elements, const DefaultFloatingPointMode& /*mode*/) {
  static const bool traces = is_tracing();
  Counters& done = counters();
  ++done.kernels;
  done.elements += elements;
  return traces ? traced_backend(device) : backend_for(device);
}

}  // namespace kiln::detail
