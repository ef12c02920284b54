// Writing a file so that it replaces the old one whole or not at all.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/source.h"
#include "kiln/any_tensor.h"

namespace kiln::detail::io {

/// A temporary file beside the target, which `commit` puts in its place. Without that it is removed. A symbolic link is
/// followed, and an existing file's permissions are kept. Nothing is buffered, and every failure throws `FileError`.
class Sink {
 public:
  explicit Sink(std::string path);
  ~Sink();
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;

  /// As the caller gave it, for messages.
  const std::string& path() const { return path_; }

  void write(Bytes bytes);
  void write(std::string_view text) { write(bytes_of(text)); }
  /// The pieces of an `ElementStream`.
  void write_elements(const AnyTensor& x);
  void write_zeros(std::uint64_t count);

  std::uint64_t position() const;
  /// As `lseek`.
  void seek(std::int64_t offset, int whence);

  /// Flushes the file to the disk and renames it. `save` calls this, not a format's writer.
  void commit();

 private:
  [[noreturn]] void fail_to(const char* action) const;

  std::string path_;
  std::string target_;
  /// Empty once it is renamed.
  std::string temporary_;
  int descriptor_ = -1;
};

}  // namespace kiln::detail::io
