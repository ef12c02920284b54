// Zip archives, through libzip.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "io/sink.h"
#include "io/source.h"
#include "kiln/any_tensor.h"

struct zip;

namespace kiln::detail::io {

struct ZipMember {
  std::uint64_t index;
  /// In UTF-8.
  std::string name;
  /// Once inflated.
  std::uint64_t size;
  std::uint64_t compressed_size;
  std::uint32_t checksum;
};

/// Opening one reads only its directory. Any number of threads may read members. Every failure throws `FileError`.
class ZipReader {
 public:
  explicit ZipReader(Source source);

  const Source& source() const { return source_; }
  /// In the order of the directory, without the folders.
  const std::vector<ZipMember>& members() const { return members_; }

  /// A copy of the whole member, which matches its checksum. With `zero_means_unchecked`, a checksum of 0 matches all.
  Source read(const ZipMember& member, bool zero_means_unchecked = false) const;
  /// A copy of at most its first `count` bytes.
  Source read_start(const ZipMember& member, std::uint64_t count) const;

 private:
  enum class Checksum : std::uint8_t { ignored, checked };

  Source extract(const ZipMember& member, std::uint64_t count, Checksum checksum) const;

  Source source_;
  std::unique_ptr<::zip, void (*)(::zip*)> archive_;
  std::vector<ZipMember> members_;
  /// An archive of libzip's is for one thread at a time.
  mutable std::mutex mutex_;
};

/// A member to be written: `header`, and then the elements of `tensor` if it has a value.
struct NewZipMember {
  /// In UTF-8.
  std::string name;
  std::string header;
  AnyTensor tensor = {};
};

/// Streams the members, with zip64 where it is needed. The same members always give the same bytes.
void write_zip(Sink& sink, const std::vector<NewZipMember>& members, bool compress);

}  // namespace kiln::detail::io
