#include "backend/gpu/drivers/toolkit.h"

#include <cuda.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "core/fail.h"
#include "platform/process.h"

namespace kiln::detail::gpu {
namespace {

constexpr int oldest_major_version = 12;

/// Without a driver, kernels can still be compiled, by the toolkit of the build.
int newest_major_version() try {
  int version = CUDA_VERSION;
  SharedLibrary("libcuda.so.1").function<decltype(cuDriverGetVersion)>("cuDriverGetVersion")(&version);
  return version / 1000;
} catch (const DeviceError&) {
  return CUDA_VERSION / 1000;
}

/// Each folder ends in a slash, except the empty one, which stands for the folders that the loader searches.
std::vector<std::string> library_folders() {
  std::vector<std::string> folders = {""};
  for (const char* variable : {"CUDA_PATH", "CUDA_HOME"}) {
    const char* toolkit = trusted_environment_variable(variable);
    if (toolkit != nullptr && *toolkit != '\0') folders.push_back(std::string(toolkit) + "/lib64/");
  }
  folders.insert(folders.end(), {KILN_CUDA_LIBRARY_DIR "/", "/usr/local/cuda/lib64/"});
  return folders;
}

}  // namespace

SharedLibrary toolkit_library(std::string_view name) {
  const int newest = newest_major_version();
  if (newest < oldest_major_version) {
    fail<DeviceError>("NVIDIA's driver is for CUDA {}, and Kiln needs {} or later", newest, oldest_major_version);
  }
  std::string first_reason;
  for (int major = newest; major >= oldest_major_version; --major) {
    for (const std::string& folder : library_folders()) {
      try {
        return SharedLibrary(fmt::format("{}lib{}.so.{}", folder, name, major));
      } catch (const DeviceError& error) {
        if (first_reason.empty()) first_reason = error.what();
      }
    }
  }
  fail<DeviceError>("{}; set CUDA_PATH to a toolkit of version {} to {}", first_reason, oldest_major_version, newest);
}

}  // namespace kiln::detail::gpu
