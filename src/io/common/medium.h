// The interface of whatever a file's bytes are read from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace kiln::detail::io {

using Bytes = std::span<const std::byte>;

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Bytes that are read when they are asked for: a file, or a member of an archive.
class Medium {
 public:
  virtual ~Medium() = default;
  /// Any number of threads may call it, for ranges within the medium. Throws `FileError`.
  virtual void read(std::uint64_t offset, std::span<std::byte> destination) const = 0;
};

}  // namespace kiln::detail::io
