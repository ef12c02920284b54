// The public functions about devices and their memory.
#include "backend/gpu/devices.h"

#include <atomic>

#include "backend/backend.h"
#include "core/memory/block_cache.h"
#include "core/memory/memory.h"
#include "kiln/memory.h"

namespace kiln {
namespace {

constinit std::atomic<Device> device_for_new_tensors{Device()};

}  // namespace

std::vector<Device> devices() {
  std::vector<Device> all = detail::gpu::present_devices();
  all.insert(all.begin(), Device::cpu());
  return all;
}

Device default_device() { return device_for_new_tensors.load(std::memory_order_relaxed); }

void set_default_device(Device device) {
  detail::backend_for(device);
  device_for_new_tensors = device;
}

void synchronize(Device device) { detail::backend_for(device).synchronize(); }

MemoryStats memory_stats(Device device) {
  return device == Device::cpu() ? detail::host_memory_stats() : detail::gpu::backend_of(device).pool().stats();
}

void reset_peak_memory() {
  detail::reset_host_peak();
  for (detail::gpu::GpuBackend* backend : detail::gpu::open_backends()) backend->pool().reset_peak();
}

void empty_memory_cache() {
  detail::empty_cache();
  for (detail::gpu::GpuBackend* backend : detail::gpu::open_backends()) backend->pool().empty();
}

}  // namespace kiln
