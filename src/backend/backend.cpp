#include "backend/backend.h"

#include "backend/cpu/cpu_backend.h"
#include "core/counters.h"

namespace kiln::detail {

Backend& backend_for(Device /*device*/) {
  constinit static cpu::CpuBackend cpu_backend;
  return cpu_backend;
}

Backend& launch_on(Device device, std::int64_t elements) {
  Counters& done = counters();
  ++done.kernels;
  done.elements += elements;
  return backend_for(device);
}

}  // namespace kiln::detail
