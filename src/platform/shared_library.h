// Loading a library at run time, so that a program starts on a machine that lacks it.
#pragma once

#include <string>

namespace kiln::detail {

/// The library is never unloaded. Kiln loads only the libraries of GPUs, so every failure throws `DeviceError`.
class SharedLibrary {
 public:
  explicit SharedLibrary(std::string name);

  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

  /// The path of the loaded library that holds `address`, or an empty one if none does.
  static std::string path_holding(const void* address);

 private:
  void* symbol(const char* name) const;

  std::string name_;
  void* handle_;
};

// Declares `member` as the function `name` of a `library` member. The name is expanded first, since CUDA's names are
// macros for versioned ones.
#define KILN_SPELLING(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define KILN_IMPORT(member, name) decltype(name)* member = library.function<decltype(name)>(KILN_SPELLING(name))

}  // namespace kiln::detail
