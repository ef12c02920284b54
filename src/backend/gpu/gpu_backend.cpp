// A GPU's transfers and waits, which also report the bad indices that earlier kernels have met.
#include "backend/gpu/gpu_backend.h"

#include <cstdlib>
#include <string_view>

#include "backend/gpu/driver_use.h"
#include "core/fail.h"

namespace kiln::detail::gpu {

std::atomic<bool>& is_synchronous() {
  static std::atomic<bool> waits = [] {
    const char* setting = std::getenv("KILN_SYNCHRONOUS");  // NOLINT(concurrency-mt-unsafe): Kiln never sets a variable
    return setting != nullptr && std::string_view(setting) == "1";
  }();
  return waits;
}

GpuBackend::GpuBackend(std::unique_ptr<Driver> driver, Device device)
    : driver_(std::move(driver)),
      device_(device),
      index_checks_(*driver_, device),
      pool_(*driver_, device, index_checks_, pools_memory()),
      kernels_(*driver_, kernel_cache_folder()) {}

void GpuBackend::upload(const std::byte* host, std::int64_t bytes, std::byte* to) {
  driver_->upload(host, bytes, to);
  index_checks_.clear({to, bytes});
}

void GpuBackend::download(const std::byte* from, std::int64_t bytes, std::byte* host) {
  index_checks_.check({from, bytes});
  driver_->download(from, bytes, host);
}

void GpuBackend::synchronize() {
  driver_->synchronize();
  if (const std::optional<std::int64_t> axis_size = index_checks_.take_own_error()) {
    fail<IndexError>(
        "synchronize: this thread gave a gather or scatter on {} an index that was out of range for an axis of size "
        "{}; run with KILN_SYNCHRONOUS=1 to have that call throw",
        to_string(device_), *axis_size);
  }
}

void GpuBackend::wait() noexcept {
  if (is_forked_child()) return;
  try {
    driver_->synchronize();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device's next call reports it again
  }
}

void GpuBackend::throw_no_kernel(const char* name) const {
  fail<DeviceError>("{}: {} has no such kernel", name, to_string(device_));
}

}  // namespace kiln::detail::gpu
