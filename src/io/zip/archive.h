// Zip archives, through libzip.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "io/common/sink.h"
#include "io/common/source.h"
#include "kiln/files.h"

struct zip;

namespace kiln::detail::io {

struct ZipMember {
  std::uint64_t index;
  /// In UTF-8.
  std::string name;
  /// The size once it is inflated.
  std::uint64_t size;
  std::uint64_t compressed_size;
  std::uint32_t checksum;
  bool is_compressed;
};

class ZipCallback;

/// Opening one reads only its directory. Any number of threads may read members. Every failure throws `FileError`.
class ZipReader {
 public:
  explicit ZipReader(Source source);
  ~ZipReader();

  const Source& source() const { return source_; }
  /// The members are in the order of the directory, and folders are left out.
  const std::vector<ZipMember>& members() const { return members_; }

  /// Fills `destination` from `offset` on. To `verify` the checksum it reads through the rest of the member too.
  void read(const ZipMember& member, std::uint64_t offset, std::span<std::byte> destination, bool verify) const;
  /// A copy of at most its first `count` bytes, which are not verified.
  Source read_start(const ZipMember& member, std::uint64_t count) const;

 private:
  /// Throws what went wrong in reading the source, if anything did, since libzip then only knows that something has.
  void rethrow_failure() const;

  Source source_;
  mutable std::exception_ptr failure_;
  std::unique_ptr<ZipCallback> input_;
  std::unique_ptr<::zip, void (*)(::zip*)> archive_;
  std::vector<ZipMember> members_;
  /// An archive of libzip's is for one thread at a time.
  mutable std::mutex mutex_;
};

/// A member as bytes that are read when they are asked for. Its checksum is verified until a read has found it right.
/// With `zero_means_unchecked`, a checksum of 0 matches all.
Source member_source(const std::shared_ptr<const ZipReader>& archive, const ZipMember& member,
                     bool zero_means_unchecked = false);

/// A member to be written: `header`, and then the elements of `tensor` if there is one.
struct NewZipMember {
  /// In UTF-8.
  std::string name;
  std::string header;
  const LazyTensor* tensor = nullptr;
};

/// Streams the members, with zip64 where it is needed. The same members always give the same bytes.
void write_zip(Sink& sink, const std::vector<NewZipMember>& members, bool compress);

}  // namespace kiln::detail::io
