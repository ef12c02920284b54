// Transfers, and the errors that they report for the kernels before them.
#include "backend/gpu/gpu_backend.h"

#include <cstdlib>
#include <string_view>

#include "core/fail.h"

namespace kiln::detail::gpu {
namespace {

constexpr std::int64_t lowered_flag = 0;

}  // namespace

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
      pool_(*driver_, device),
      kernels_(*driver_, kernel_cache_folder()),
      // The norms keep their statistics in f64.
      fast_kernels_{.convolution = new_convolution_kernels(*this),
                    .normalization = driver_->has_f64() ? new_normalization_kernels(*this) : nullptr},
      bad_index_flag_(pool_.allocate(sizeof lowered_flag)) {
  driver_->upload(reinterpret_cast<const std::byte*>(&lowered_flag), sizeof lowered_flag, bad_index_flag());
}

void GpuBackend::upload(const std::byte* host, std::int64_t bytes, std::byte* to) { driver_->upload(host, bytes, to); }

void GpuBackend::download(const std::byte* from, std::int64_t bytes, std::byte* host) {
  report_bad_index();
  driver_->download(from, bytes, host);
}

void GpuBackend::synchronize() {
  report_bad_index();
  driver_->synchronize();
}

void GpuBackend::wait() noexcept {
  try {
    driver_->synchronize();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device's next call reports it again
  }
}

bool GpuBackend::note_unchecked_indices() {
  has_unchecked_indices_ = true;
  return !is_synchronous() || !take_bad_index();
}

bool GpuBackend::take_bad_index() {
  const std::lock_guard lock(flag_mutex_);
  if (!has_unchecked_indices_.exchange(false)) return false;
  std::int64_t flag = 0;
  driver_->download(bad_index_flag(), sizeof flag, reinterpret_cast<std::byte*>(&flag));
  if (flag != 0) upload(reinterpret_cast<const std::byte*>(&lowered_flag), sizeof flag, bad_index_flag());
  return flag != 0;
}

void GpuBackend::report_bad_index() {
  if (!take_bad_index()) return;
  fail<IndexError>(
      "an earlier operation on {} was given an index that is out of range, and its result is wrong; run with "
      "KILN_SYNCHRONOUS=1 to have that call throw",
      to_string(device_));
}

}  // namespace kiln::detail::gpu
