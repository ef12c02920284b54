// Memory that holds machine code which was generated at run time.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace kiln::detail {

struct ExecutableMemoryDeleter {
  void operator()(std::byte* memory) const noexcept;

  std::size_t bytes = 0;
};

using ExecutableMemory = std::unique_ptr<std::byte, ExecutableMemoryDeleter>;

/// Returns a copy of `code` that starts at a page and can be executed, or null if the system refuses. No page is ever
/// writable and executable at once.
ExecutableMemory make_executable(std::span<const std::byte> code);

/// Whether the system's policy has denied a call of `make_executable`, so that later ones would fail too.
bool is_executable_memory_denied();

}  // namespace kiln::detail
