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
#include <vector>

#include "core/memory/memory.h"
#include "io/common/medium.h"
#include "kiln/files.h"

namespace kiln::detail::io {

static_assert(std::endian::native == std::endian::little, "kiln: files are written from little-endian memory");

/// A range of a medium or of memory, or of both if it is a mapped file, with the path that messages give for it. Copies
/// are cheap, and keep the bytes available. Every failure throws `FileError`.
class Source {
 public:
  /// Opens the whole of a regular file.
  static Source open(const std::string& path, const LoadOptions& options);
  /// Copies `bytes`, and treats them as a file.
  static Source copy_of(Bytes bytes, const std::string& path = "memory");
  /// These two give a source of other bytes under the same path.
  Source with_memory(std::shared_ptr<const Memory> memory) const;
  Source with_medium(std::shared_ptr<const Medium> medium, std::uint64_t size) const;

  const std::string& path() const { return *path_; }
  std::uint64_t size() const { return size_; }

  /// Returns a range of the bytes. If some of it is missing, the error says that the file is cut off in `what`.
  Source part(std::uint64_t offset, std::uint64_t count, std::string_view what) const;

  // These never touch a mapping, so a file that has shrunk is an error and not a signal.
  void read(std::uint64_t offset, std::span<std::byte> destination) const;
  /// Reads at most the first `most` bytes.
  std::string start(std::uint64_t most) const;
  /// Copies all the bytes to new memory from `allocate_host`.
  Memory copied() const;
  /// Returns a source of the same bytes in memory that never changes. They are read now, unless they are there already.
  Source in_memory() const;

  /// The memory is null if the bytes have to be read.
  const std::shared_ptr<const Memory>& memory() const { return memory_; }
  bool is_mapped() const { return memory_ != nullptr && medium_ != nullptr; }
  /// The source must have memory.
  Bytes bytes() const { return {memory_->data() + offset_, size_}; }

 private:
  explicit Source(const std::string& path) : path_(std::make_shared<const std::string>(path)) {}

  std::shared_ptr<const std::string> path_;
  std::shared_ptr<const Medium> medium_;
  std::shared_ptr<const Memory> memory_;
  std::uint64_t offset_ = 0;
  std::uint64_t size_ = 0;
};

/// Reads a header from front to back. Past the end of the source it throws `FileError`, saying that the file is cut off
/// in `what`. The bytes that it gives are valid for as long as the reader lives.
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
  /// All that has been read, and the part of it after the position.
  std::vector<Source> pieces_;
  Bytes ahead_;
};

}  // namespace kiln::detail::io
