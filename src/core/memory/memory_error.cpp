// Throwing `MemoryError` when there may be no memory left even for its message.
#include <fmt/core.h>

#include <array>
#include <cstddef>
#include <new>

#include "kiln/detail/pool.h"
#include "kiln/error.h"

namespace kiln::detail {
namespace {

/// An error that holds its message without allocating. The C++ runtime keeps a reserve for the exception itself.
class NoMemory final : public MemoryError {
 public:
  explicit NoMemory(std::size_t bytes) : MemoryError("") {
    const char* format = bytes == 0 ? "allocate: no memory" : "allocate: no memory for {} bytes";
    fmt::format_to_n(message_.data(), message_.size() - 1, fmt::runtime(format), bytes);
  }

  const char* what() const noexcept override { return message_.data(); }

 private:
  std::array<char, 64> message_ = {};
};

}  // namespace

void throw_no_memory(std::size_t bytes) {
  try {
    // A plain `MemoryError` is preferred, since it keeps its message when a handler copies it.
    throw MemoryError(NoMemory(bytes).what());
  } catch (const std::bad_alloc&) {
    throw NoMemory(bytes);
  }
}

}  // namespace kiln::detail
