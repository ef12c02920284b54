// The compiled kernels of one device. They are found by their program, else by their text, and else on disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend/gpu/driver.h"
#include "backend/program_cache.h"

namespace kiln::detail::gpu {

/// Returns `KILN_KERNEL_CACHE`, or else kiln/kernels in the user's cache, or else an empty path.
std::filesystem::path kernel_cache_folder();

class KernelCache {
 public:
  KernelCache(Driver& driver, std::filesystem::path folder) : driver_(driver), folder_(std::move(folder)) {}

  /// Returns the kernel that the dialect's prelude and `text` make, and compiles it if it is new.
  Driver::Kernel find(const std::string& text);

  /// The kernels of recent programs, which a launch finds without writing any text.
  ProgramCache<Driver::Kernel>& by_program() { return by_program_; }

  /// The sources of all the kernels so far, with the prelude.
  std::vector<std::string> sources();
  /// The number of those kernels that were not on disk.
  std::int64_t compilations();
  /// The number of calls of `find`, which is the number of launches that wrote their text.
  std::int64_t text_lookups();

 private:
  Driver::Kernel load_or_compile(const std::string& source);

  ProgramCache<Driver::Kernel> by_program_;
  Driver& driver_;
  std::filesystem::path folder_;
  std::mutex mutex_;
  std::unordered_map<std::string, Driver::Kernel> kernels_;
  std::int64_t compilations_ = 0;
  std::int64_t text_lookups_ = 0;
};

}  // namespace kiln::detail::gpu
