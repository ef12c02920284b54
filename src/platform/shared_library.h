// A library that is loaded on first use, so that a program starts on a machine that lacks it.
#pragma once

#include <dlfcn.h>

#include <string>
#include <utility>

#include "core/fail.h"

namespace kiln::detail::gpu {

/// It is never unloaded.
class SharedLibrary {
 public:
  /// Throws `DeviceError` if it cannot be loaded.
  explicit SharedLibrary(std::string name)
      : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the error for each thread
    if (handle_ == nullptr) fail<DeviceError>("cannot load {}", dlerror());
  }

  template <class Function>
  Function* function(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) fail<DeviceError>("{} is too old: it has no {}", name_, name);
    return reinterpret_cast<Function*>(address);
  }

 private:
  std::string name_;
  void* handle_;
};

// Declares `member` as the function `name` of a `library` member. CUDA's names are macros for versioned ones.
#define KILN_SPELLING(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define KILN_IMPORT(member, name) decltype(name)* member = library.function<decltype(name)>(KILN_SPELLING(name))

}  // namespace kiln::detail::gpu
