// A range of bytes on some device, and the account of those that hold elements on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "kiln/memory.h"

namespace kiln::detail {

/// It owns the bytes if it has a function that releases them.
class Memory {
 public:
  using Release = void (*)(std::byte* data, std::int64_t bytes) noexcept;

  Memory() = default;
  Memory(std::byte* data, std::int64_t bytes, Release release) : data_(data), bytes_(bytes), release_(release) {}
  Memory(Memory&& other) noexcept : Memory(other.data_, other.bytes_, std::exchange(other.release_, nullptr)) {}
  Memory& operator=(Memory other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    std::swap(release_, other.release_);
    return *this;
  }
  ~Memory() {
    if (release_ != nullptr) release_(data_, bytes_);
  }

  std::byte* data() const { return data_; }
  std::int64_t bytes() const { return bytes_; }
  bool owned() const { return release_ != nullptr; }

 private:
  friend struct DebuggerAccess;

  std::byte* data_ = nullptr;
  std::int64_t bytes_ = 0;
  Release release_ = nullptr;
};

/// Returns uninitialized host memory from the caching allocator, which is counted in `live_bytes`.
Memory allocate_host(std::int64_t bytes);

/// The bytes of elements that exist now on the host, in all threads. External and cached memory does not count.
std::int64_t live_bytes();

MemoryStats host_memory_stats();
void reset_host_peak();

}  // namespace kiln::detail
