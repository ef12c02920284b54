// Helpers for making Linux's system calls on a `File`.
#pragma once

#include <cerrno>
#include <system_error>

#include "platform/file.h"

namespace kiln::detail {

inline int descriptor_of(const File& file) { return static_cast<int>(file.handle()); }

/// The cause of the latest failure of a system call on this thread.
inline std::error_code last_system_error() { return {errno, std::generic_category()}; }

}  // namespace kiln::detail
