// The bytes of a file that is being loaded, and reading them within bounds.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/block.h"

namespace kiln::detail::io {

static_assert(std::endian::native == std::endian::little, "kiln: files are written from little-endian memory");

using Bytes = std::span<const std::byte>;

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }
inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Bytes that never change, with the path that messages give for them. Copies are cheap, and keep the bytes alive.
class Source {
 public:
  /// The whole of a regular file, mapped or copied. Throws `FileError`.
  static Source open(const std::string& path, bool map);
  /// A copy of `bytes`, as if they were a file.
  static Source copy_of(Bytes bytes, const std::string& path = "memory");

  const std::string& path() const { return *path_; }
  Bytes bytes() const { return bytes_; }
  std::uint64_t size() const { return bytes_.size(); }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  /// Throws `FileError`, saying that the file is cut off in `what`, unless the range is all there.
  Source part(std::uint64_t offset, std::uint64_t count, std::string_view what) const;
  /// Other bytes under the same path: an inflated member, in memory from `allocate_host`.
  Source with_memory(Memory memory) const;

 private:
  explicit Source(const std::string& path) : path_(std::make_shared<const std::string>(path)) {}

  std::shared_ptr<const std::string> path_;
  Bytes bytes_;
  std::shared_ptr<const void> owner_;
};

/// Reads a source from front to back. Past its end it throws `FileError`, saying that the file is cut off in `what`.
class ByteReader {
 public:
  explicit ByteReader(Source source, std::endian order = std::endian::little)
      : source_(std::move(source)), order_(order) {}

  const Source& source() const { return source_; }
  std::endian order() const { return order_; }
  std::uint64_t position() const { return position_; }
  std::uint64_t remaining() const { return source_.size() - position_; }

  Bytes bytes(std::uint64_t count, std::string_view what);
  std::string_view text(std::uint64_t count, std::string_view what) { return as_text(bytes(count, what)); }

  /// An integer or a float, in the reader's byte order.
  template <class T>
  T number(std::string_view what) {
    std::array<std::byte, sizeof(T)> raw{};
    std::ranges::copy(bytes(sizeof(T), what), raw.begin());
    if (order_ != std::endian::native) std::ranges::reverse(raw);
    return std::bit_cast<T>(raw);
  }

 private:
  Source source_;
  std::endian order_;
  std::uint64_t position_ = 0;
};

}  // namespace kiln::detail::io
