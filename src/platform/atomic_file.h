// Writing a file so that it replaces the old one whole or not at all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "platform/file.h"

namespace kiln::detail {

/// A temporary file in the target's folder, which replaces the target on `commit` and is otherwise removed. A symbolic
/// link is followed, and the owner and permissions of an existing file are kept. Nothing is buffered. Every failure
/// throws a `FileError` that gives the cause but not the path.
class AtomicFile {
 public:
  /// A file without a name vanishes with its process, however that ends. Where the file system has no such files, the
  /// temporary is `named`, and one that a killed process left is removed by the next write to the same target.
  enum class Temporary : std::uint8_t { unnamed, named };

  explicit AtomicFile(const std::string& path, Temporary preferred = Temporary::unnamed);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::span<const std::byte> bytes);

  std::uint64_t position() const;
  /// Takes the arguments of `std::fseek`.
  void seek(std::int64_t offset, int whence);

  /// Flushes the file to the disk and gives it the target's name.
  void commit();

 private:
  std::string target_;
  /// The name of the temporary file. It is empty while that has no name, and once it has been renamed.
  std::string temporary_;
  File file_;
};

}  // namespace kiln::detail
