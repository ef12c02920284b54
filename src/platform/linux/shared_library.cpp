#include "platform/shared_library.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <utility>

#include "kiln/error.h"

namespace kiln::detail {

SharedLibrary::SharedLibrary(std::string name)
    : name_(std::move(name)), handle_(::dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the error for each thread
  if (handle_ == nullptr) throw DeviceError(fmt::format("cannot load {}", ::dlerror()));
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = ::dlsym(handle_, name);
  if (address == nullptr) throw DeviceError(fmt::format("{} is too old: it has no {}", name_, name));
  return address;
}

std::string SharedLibrary::path_holding(const void* address) {
  Dl_info found = {};
  return ::dladdr(address, &found) != 0 ? found.dli_fname : "";
}

}  // namespace kiln::detail
