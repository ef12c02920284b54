// Compiled kernels, in memory and on disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend/gpu/driver.h"

namespace kiln::detail::gpu {

/// `KILN_KERNEL_CACHE`, or else kiln/kernels in the user's cache. Empty if there is none.
std::filesystem::path kernel_cache_folder();

class KernelCache {
 public:
  KernelCache(Driver& driver, std::filesystem::path folder) : driver_(driver), folder_(std::move(folder)) {}

  /// The kernel of `text`, which the dialect's prelude precedes.
  Driver::Kernel find(const std::string& text);

  /// Of all the kernels so far, with the prelude.
  std::vector<std::string> sources();
  /// How many of them were not on disk.
  std::int64_t compilations();

 private:
  Driver::Kernel load_or_compile(const std::string& source);

  Driver& driver_;
  std::filesystem::path folder_;
  std::mutex mutex_;
  std::unordered_map<std::string, Driver::Kernel> kernels_;
  std::int64_t compilations_ = 0;
};

}  // namespace kiln::detail::gpu
