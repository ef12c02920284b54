// A file that is read a range at a time, long after it was opened, and that notices when it was changed meanwhile.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/memory/memory.h"
#include "io/common/medium.h"
#include "platform/file.h"

namespace kiln::detail::io {

/// The file is kept open, so deleting it or renaming another over it does no harm. It is closed, though, if the process
/// has used half of the handles that it may have. A small file is then read from a copy, and any other is opened again
/// for each read. Every failure throws `FileError`.
class InputFile final : public Medium {
 public:
  /// A file up to this size is copied when it is opened, which costs no more than reading a header.
  static constexpr std::uint64_t small_bytes = 64 << 10;

  explicit InputFile(std::string path);

  std::uint64_t size() const { return opened_.size; }

  /// Throws if the file was changed in place since it was opened, even during this call.
  void read(std::uint64_t offset, std::span<std::byte> destination) const override;

  /// Returns nothing if the file is too small to be worth one of the few mappings that a process may have, or if the
  /// system cannot map it.
  std::optional<Memory> mapping() const;

  /// Closes the file if handles are scarce. This is the last step of opening, after which any number of threads may
  /// read.
  void finish_opening();

 private:
  void read_from(const File& file, std::uint64_t offset, std::span<std::byte> destination) const;
  std::string samples(const File& file) const;
  void check_unchanged(const File& file) const;
  void copy_whole();

  std::string path_;
  File file_;
  FileStatus opened_;
  /// A small file is copied whole. Of any other, a few bytes from each part are kept to detect changes.
  std::optional<std::string> copy_;
  std::string samples_;
  /// This is set if the file has to be opened again for each read.
  std::string absolute_path_;
};

}  // namespace kiln::detail::io
