// Reading a zip archive, which libzip pulls from a `Source`.
#include <zip.h>

#include <atomic>

#include "io/common/errors.h"
#include "io/common/limits.h"
#include "io/zip/archive.h"
#include "io/zip/callback.h"
#include "platform/fork.h"

namespace kiln::detail::io {
namespace {

/// Small enough that the checksum finds each piece still in the cache.
constexpr std::uint64_t zip_read_bytes = 256 << 10;

/// The archive, as libzip reads it.
class ZipInput final : public ZipCallback {
 public:
  ZipInput(const Source& source, std::exception_ptr& failure) : ZipCallback(failure), source_(source) {}

 private:
  zip_int64_t answer(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        return report_size(data, source_.size());
      case ZIP_SOURCE_READ: {
        const std::uint64_t count = std::min(length, source_.size() - position_);
        source_.read(position_, {static_cast<std::byte*>(data), count});
        position_ += count;
        return static_cast<zip_int64_t>(count);
      }
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t target = zip_source_seek_compute_offset(position_, source_.size(), data, length, nullptr);
        if (target < 0) return -1;
        position_ = static_cast<std::uint64_t>(target);
        return 0;
      }
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(position_);
      default:
        return 0;
    }
  }

  const Source& source_;
  std::uint64_t position_ = 0;
};

class ZipMemberMedium final : public Medium {
 public:
  ZipMemberMedium(std::shared_ptr<const ZipReader> archive, const ZipMember& member, bool trusted)
      : archive_(std::move(archive)), member_(member), trusted_(trusted) {}

  void read(std::uint64_t offset, std::span<std::byte> destination) const override {
    archive_->read(member_, offset, destination, /*verify=*/!trusted_);
    trusted_ = true;
  }

 private:
  std::shared_ptr<const ZipReader> archive_;
  const ZipMember& member_;
  mutable std::atomic<bool> trusted_;
};

void check_inflated_size(const std::string& path, const ZipMember& member) {
  if (member.size > std::max(member.compressed_size, max_inflated_bytes)) {
    fail_load(path, "member {}: it inflates to {} bytes, past the limit of {}", in_quotes(member.name), member.size,
              max_inflated_bytes);
  }
  if (member.size / max_inflation_ratio > member.compressed_size) {
    fail_load(path, "member {}: it claims to inflate from {} to {} bytes, past the limit of {} times",
              in_quotes(member.name), member.compressed_size, member.size, max_inflation_ratio);
  }
}

}  // namespace

ZipReader::ZipReader(Source source)
    : source_(std::move(source)),
      input_(std::make_unique<ZipInput>(source_, failure_)),
      archive_(nullptr, zip_discard) {
  const std::string& path = source_.path();
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* bytes = zip_source_function_create(ZipCallback::call, input_->state(), &error);
  if (bytes != nullptr) archive_.reset(zip_open_from_source(bytes, ZIP_RDONLY, &error));
  if (archive_ == nullptr) {
    zip_source_free(bytes);
    const std::string cause =
        zip_error_code_zip(&error) == ZIP_ER_NOZIP ? "it has no directory at its end" : zip_error_strerror(&error);
    zip_error_fini(&error);
    rethrow_failure();
    fail_load(path, "the zip archive is cut off or damaged: {}", cause);
  }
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
    ZipMember member = {index, stat.name, stat.size, stat.comp_size, stat.crc, stat.comp_method != ZIP_CM_STORE};
    if (member.compressed_size > unclaimed) fail_load(path, "the zip archive's members claim more bytes than it has");
    unclaimed -= member.compressed_size;
    if (stat.comp_method == ZIP_CM_STORE && stat.encryption_method == ZIP_EM_NONE && stat.size != stat.comp_size) {
      fail_load(path, "member {} is damaged: it is not compressed, yet has two sizes", in_quotes(member.name));
    }
    if (!member.name.ends_with('/')) members_.push_back(std::move(member));
  }
}

ZipReader::~ZipReader() = default;

void ZipReader::rethrow_failure() const {
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

Source ZipReader::read_start(const ZipMember& member, std::uint64_t count) const {
  std::vector<std::byte> start(std::min(count, member.size));
  read(member, 0, start, /*verify=*/false);
  return Source::copy_of(start, source_.path());
}

void ZipReader::read(const ZipMember& member, std::uint64_t offset, std::span<std::byte> destination,
                     bool verify) const {
  const ForkDelay delay;
  const std::scoped_lock lock(mutex_);
  const auto refuse = [&](std::string_view cause) {
    rethrow_failure();
    fail_load(source_.path(), "member {}: {}", in_quotes(member.name), cause);
  };
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive_.get(), member.index, 0),
                                                               zip_fclose);
  if (file == nullptr) refuse(zip_strerror(archive_.get()));
  const auto read_some = [&](std::byte* into, std::uint64_t most) {
    const zip_int64_t got = zip_fread(file.get(), into, std::min(most, zip_read_bytes));
    if (got < 0) refuse(fmt::format("it is damaged: {}", zip_file_strerror(file.get())));
    return static_cast<std::uint64_t>(got);
  };
  const auto fill = [&](std::span<std::byte> rest) {
    while (!rest.empty()) {
      const std::uint64_t got = read_some(rest.data(), rest.size());
      if (got == 0) refuse("it is cut off");
      rest = rest.subspan(got);
    }
  };
  const auto pass_over = [&](std::uint64_t count) {
    std::vector<std::byte> unwanted(std::min(count, zip_read_bytes));
    for (; count > 0; count -= unwanted.size()) {
      unwanted.resize(std::min(count, zip_read_bytes));
      fill(unwanted);
    }
  };

  if (verify || member.is_compressed || offset == 0) {
    pass_over(offset);
  } else if (zip_fseek(file.get(), static_cast<zip_int64_t>(offset), SEEK_SET) != 0) {
    refuse(fmt::format("it is damaged: {}", zip_file_strerror(file.get())));
  }
  fill(destination);
  if (!verify) return;
  pass_over(member.size - offset - destination.size());
  // libzip compares the checksum when a read meets the end.
  std::byte beyond{};
  if (read_some(&beyond, 1) != 0) refuse("it is longer than the directory says");
}

Source member_source(const std::shared_ptr<const ZipReader>& archive, const ZipMember& member,
                     bool zero_means_unchecked) {
  check_inflated_size(archive->source().path(), member);
  const bool trusted = zero_means_unchecked && member.checksum == 0;
  return archive->source().with_medium(std::make_shared<ZipMemberMedium>(archive, member, trusted), member.size);
}

}  // namespace kiln::detail::io
