// Writing a file so that it replaces the old one whole or not at all.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/common/source.h"
#include "kiln/any_tensor.h"
#include "platform/descriptor.h"

namespace kiln::detail::io {

/// A temporary file in the target's folder, which `commit` puts in the target's place. Without that it is removed. A
/// symbolic link is followed, and an existing file's access is kept. Nothing is buffered, and every failure throws
/// `FileError`.
class Sink {
 public:
  /// A file without a name vanishes with its process, however that ends. It is `named` where the file system has no
  /// such files, and one that a killed process left is then removed by the next save to the same target.
  enum class Temporary : std::uint8_t { unnamed, named };

  explicit Sink(std::string path, Temporary preferred = Temporary::unnamed);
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
  bool open_unnamed(mode_t mode);
  void open_named(mode_t mode);
  /// Gives the unnamed file a name, unless that is taken.
  bool link_as(const std::string& name) const;
  void move_into_place();
  void remove_temporary();
  [[noreturn]] void fail_to(const char* action) const;

  std::string path_;
  std::string target_;
  /// Empty while the file has no name, and once it is renamed.
  std::string temporary_;
  Descriptor file_;
};

}  // namespace kiln::detail::io
