#include <zip.h>

#include "io/errors.h"
#include "io/limits.h"
#include "io/zip_archive.h"

namespace kiln::detail::io {
namespace {

/// Small enough that the checksum finds each piece still in the cache.
constexpr std::uint64_t zip_read_bytes = 256 << 10;

zip_t* open_zip(const Source& source) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* bytes = zip_source_buffer_create(source.bytes().data(), source.size(), 0, &error);
  zip_t* archive = bytes == nullptr ? nullptr : zip_open_from_source(bytes, ZIP_RDONLY, &error);
  if (archive != nullptr) return archive;

  zip_source_free(bytes);
  const std::string cause =
      zip_error_code_zip(&error) == ZIP_ER_NOZIP ? "it has no directory at its end" : zip_error_strerror(&error);
  zip_error_fini(&error);
  fail_load(source.path(), "the zip archive is cut off or damaged: {}", cause);
}

}  // namespace

ZipReader::ZipReader(Source source) : source_(std::move(source)), archive_(open_zip(source_), zip_discard) {
  const std::string& path = source_.path();
  const auto count = static_cast<std::uint64_t>(zip_get_num_entries(archive_.get(), 0));
  if (count > max_tensors) fail_load(path, "the archive has {} members, past the limit of {}", count, max_tensors);

  // Members that share their bytes would let a small file ask for any amount of work.
  std::uint64_t unclaimed = source_.size();
  members_.reserve(count);
  for (std::uint64_t index = 0; index < count; ++index) {
    zip_stat_t stat;
    if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_GUESS, &stat) != 0) {
      fail_load(path, "the zip archive is damaged: {}", zip_strerror(archive_.get()));
    }
    ZipMember member = {index, stat.name, stat.size, stat.comp_size, stat.crc};
    if (member.compressed_size > unclaimed) fail_load(path, "the zip archive's members claim more bytes than it has");
    unclaimed -= member.compressed_size;
    if (stat.comp_method == ZIP_CM_STORE && stat.encryption_method == ZIP_EM_NONE && stat.size != stat.comp_size) {
      fail_load(path, "member {} is damaged: it is not compressed, yet has two sizes", in_quotes(member.name));
    }
    if (!member.name.ends_with('/')) members_.push_back(std::move(member));
  }
}

Source ZipReader::read(const ZipMember& member, bool zero_means_unchecked) const {
  return extract(member, member.size,
                 zero_means_unchecked && member.checksum == 0 ? Checksum::ignored : Checksum::checked);
}

Source ZipReader::read_start(const ZipMember& member, std::uint64_t count) const {
  return extract(member, std::min(count, member.size), Checksum::ignored);
}

Source ZipReader::extract(const ZipMember& member, std::uint64_t count, Checksum checksum) const {
  const auto refuse = [&](std::string_view cause) {
    fail_load(source_.path(), "member {}: {}", in_quotes(member.name), cause);
  };
  if (member.size > std::max(member.compressed_size, max_inflated_bytes)) {
    refuse(fmt::format("it inflates to {} bytes, past the limit of {}", member.size, max_inflated_bytes));
  }
  if (member.size / max_inflation_ratio > member.compressed_size) {
    refuse(fmt::format("it claims to inflate from {} to {} bytes, past the limit of {} times", member.compressed_size,
                       member.size, max_inflation_ratio));
  }
  Memory memory = allocate_host(static_cast<std::int64_t>(count));

  const std::scoped_lock lock(mutex_);
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive_.get(), member.index, 0),
                                                               zip_fclose);
  if (file == nullptr) refuse(zip_strerror(archive_.get()));
  const auto read_some = [&](std::byte* destination, std::uint64_t most) {
    const zip_int64_t got = zip_fread(file.get(), destination, most);
    if (got < 0) refuse(fmt::format("it is damaged: {}", zip_file_strerror(file.get())));
    return static_cast<std::uint64_t>(got);
  };
  for (std::uint64_t done = 0; done < count;) {
    const std::uint64_t got = read_some(memory.data() + done, std::min(count - done, zip_read_bytes));
    if (got == 0) refuse("it is cut off");
    done += got;
  }
  // libzip compares the checksum when a read meets the end.
  std::byte beyond{};
  if (checksum == Checksum::checked && read_some(&beyond, 1) != 0) refuse("it is longer than the directory says");
  return source_.with_memory(std::move(memory)).part(0, count, "a member");
}

}  // namespace kiln::detail::io
