#include "backend/gpu/drivers/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <vector>

#include "backend/gpu/drivers/toolkit.h"
#include "core/fail.h"

namespace kiln::detail::gpu {
namespace {

struct Nvrtc {
  SharedLibrary library = toolkit_library("nvrtc");
  KILN_IMPORT(version, nvrtcVersion);
  KILN_IMPORT(error_text, nvrtcGetErrorString);
  KILN_IMPORT(count_architectures, nvrtcGetNumSupportedArchs);
  KILN_IMPORT(architectures, nvrtcGetSupportedArchs);
  KILN_IMPORT(create, nvrtcCreateProgram);
  KILN_IMPORT(destroy, nvrtcDestroyProgram);
  KILN_IMPORT(compile, nvrtcCompileProgram);
  KILN_IMPORT(log_size, nvrtcGetProgramLogSize);
  KILN_IMPORT(log, nvrtcGetProgramLog);
  KILN_IMPORT(binary_size, nvrtcGetCUBINSize);
  KILN_IMPORT(binary, nvrtcGetCUBIN);
  KILN_IMPORT(ptx_size, nvrtcGetPTXSize);
  KILN_IMPORT(ptx, nvrtcGetPTX);

  // NVRTC opens its library of builtins by bare name, and so would miss it in a folder that the loader does not search.
  Nvrtc() {
    int major = 0;
    int minor = 0;
    version(&major, &minor);
    std::filesystem::path path = SharedLibrary::path_holding(reinterpret_cast<void*>(version));
    try {
      const SharedLibrary builtins(path.replace_filename(fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)));
    } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): NVRTC may still find it, or else reports that
    }
  }
};

const Nvrtc& nvrtc() {
  static const auto* const functions = new Nvrtc;
  return *functions;
}

void check_nvrtc(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail<DeviceError>("NVRTC: {}", nvrtc().error_text(result));
}

/// The newest that NVRTC knows and the card can run.
int architecture_for(int capability) {
  int count = 0;
  check_nvrtc(nvrtc().count_architectures(&count));
  std::vector<int> known(static_cast<std::size_t>(count));
  check_nvrtc(nvrtc().architectures(known.data()));
  const auto newer = std::ranges::upper_bound(known, capability);
  if (newer == known.begin()) {
    fail<DeviceError>("{} does not compile for compute capability {}.{}; use an older CUDA toolkit", nvrtc_version(),
                      capability / 10, capability % 10);
  }
  return newer[-1];
}

}  // namespace

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  check_nvrtc(nvrtc().version(&major, &minor));
  return fmt::format("NVRTC {}.{}", major, minor);
}

std::string compile_for_cuda(const std::string& source, int capability) {
  const int architecture = architecture_for(capability);
  const bool is_native = architecture == capability;
  const std::string target = fmt::format("--gpu-architecture={}_{}", is_native ? "sm" : "compute", architecture);
  const std::array options = {target.c_str(), "--fmad=false", "--std=c++17", "--disable-warnings"};

  nvrtcProgram program = nullptr;
  check_nvrtc(nvrtc().create(&program, source.c_str(), "kiln.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> owner(&program, nvrtc().destroy);
  const auto output = [&](auto* get_size, auto* get) {
    std::size_t size = 0;
    check_nvrtc(get_size(program, &size));
    std::string bytes(size, '\0');
    check_nvrtc(get(program, bytes.data()));
    return bytes;
  };
  if (nvrtc().compile(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS) {
    fail<DeviceError>("NVRTC: a kernel does not compile: {}", output(nvrtc().log_size, nvrtc().log));
  }
  return is_native ? output(nvrtc().binary_size, nvrtc().binary) : output(nvrtc().ptx_size, nvrtc().ptx);
}

}  // namespace kiln::detail::gpu
