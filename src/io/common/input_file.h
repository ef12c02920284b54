// A file that is read a range at a time, long after it was opened, and that notices when it was changed meanwhile.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/storage/block.h"
#include "io/common/source.h"
#include "platform/descriptor.h"

namespace kiln::detail::io {

/// It holds a descriptor, so deleting the file or renaming another over it does no harm. So that open files never use
/// up the descriptors of the process, it gives its own back if half of them are taken. A small file is then read from a
/// copy, and any other is opened again for each read. Every failure throws `FileError`.
class InputFile final : public Medium {
 public:
  /// A file up to this size is copied when it is opened, which costs no more than reading a header.
  static constexpr std::uint64_t small_bytes = 64 << 10;

  explicit InputFile(std::string path);

  std::uint64_t size() const { return static_cast<std::uint64_t>(opened_.st_size); }

  /// Throws if the file was changed in place since it was opened, even during this call.
  void read(std::uint64_t offset, std::span<std::byte> destination) const override;

  /// Absent if the file is too small to be worth one of the few mappings that a process may have, or if the system
  /// cannot map it.
  std::optional<Memory> mapping() const;

  /// Ends the opening, after which any number of threads may read.
  void spare_descriptor();

 private:
  void read_from(int descriptor, std::uint64_t offset, std::span<std::byte> destination) const;
  std::string samples(int descriptor) const;
  void check_unchanged(int descriptor) const;
  void copy_whole();

  std::string path_;
  Descriptor descriptor_;
  struct stat opened_ = {};
  /// Either all the bytes, or else a few from each part of the file.
  std::optional<std::string> copy_;
  std::string samples_;
  /// Set if the file has to be opened again for each read.
  std::string absolute_path_;
};

}  // namespace kiln::detail::io
