// libzip pulls each member from one kind of source and pushes the archive into another, all within `zip_close`.
#include <zip.h>

#include <cstring>
#include <deque>
#include <exception>

#include "io/common/errors.h"
#include "io/zip/archive.h"
#include "io/zip/callback.h"
#include "ops/element_stream.h"

namespace kiln::detail::io {
namespace {

/// zlib's default and NumPy's. libzip's own is the slowest.
constexpr zip_uint32_t zip_deflate_level = 6;

/// 1980-01-01, the earliest date of the format.
constexpr zip_uint16_t zip_first_day = 1 << 5 | 1;

/// libzip hands over 8 KiB at a time, too little for a system call.
constexpr std::size_t zip_write_bytes = 1 << 20;

class ZipMemberInput final : public ZipCallback {
 public:
  ZipMemberInput(const NewZipMember& member, std::exception_ptr& failure) : ZipCallback(failure), member_(member) {}

 private:
  zip_int64_t answer(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    const LazyTensor* tensor = member_.tensor;
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_STAT:
        return report_size(
            data, member_.header.size() + static_cast<std::uint64_t>(tensor != nullptr ? bytes_to_save(*tensor) : 0));
      case ZIP_SOURCE_OPEN:
        piece_ = bytes_of(member_.header);
        if (tensor != nullptr) elements_ = std::make_unique<ElementStream>(tensor->make());
        return 0;
      case ZIP_SOURCE_READ: {
        if (piece_.empty() && elements_) piece_ = elements_->next();
        const std::size_t count = std::min<std::size_t>(piece_.size(), length);
        if (count > 0) std::memcpy(data, piece_.data(), count);
        piece_ = piece_.subspan(count);
        return static_cast<zip_int64_t>(count);
      }
      case ZIP_SOURCE_CLOSE:
        elements_.reset();
        return 0;
      default:
        return 0;
    }
  }

  const NewZipMember& member_;
  std::unique_ptr<ElementStream> elements_;
  Bytes piece_;
};

/// Reads as an empty file. Committing and rolling back are left to the sink's owner.
class ZipOutput final : public ZipCallback {
 public:
  ZipOutput(Sink& sink, std::exception_ptr& failure) : ZipCallback(failure), sink_(sink) {}

 private:
  zip_int64_t answer(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT:
        return report_size(data, 0);
      case ZIP_SOURCE_WRITE:
        unwritten_.append(static_cast<const char*>(data), length);
        if (unwritten_.size() >= zip_write_bytes) flush();
        return static_cast<zip_int64_t>(length);
      case ZIP_SOURCE_TELL_WRITE:
        return static_cast<zip_int64_t>(sink_.position() + unwritten_.size());
      case ZIP_SOURCE_SEEK_WRITE: {
        const auto& target = *static_cast<const zip_source_args_seek_t*>(data);
        flush();
        sink_.seek(target.offset, target.whence);
        return 0;
      }
      case ZIP_SOURCE_COMMIT_WRITE:
        flush();
        return 0;
      default:
        return 0;
    }
  }

  void flush() {
    sink_.write(unwritten_);
    unwritten_.clear();
  }

  Sink& sink_;
  std::string unwritten_;
};

}  // namespace

void write_zip(Sink& sink, const std::vector<NewZipMember>& members, bool compress) {
  if (members.empty()) {
    // libzip writes no archive without members. One is an end record whose counts are all zero.
    sink.write("PK\5\6");
    sink.write_zeros(18);
    return;
  }
  std::exception_ptr failure;
  ZipOutput output(sink, failure);
  std::deque<ZipMemberInput> inputs;

  zip_source_t* target = zip_source_function_create(ZipCallback::call, output.state(), nullptr);
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      target == nullptr ? nullptr : zip_open_from_source(target, ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  if (archive == nullptr) {
    zip_source_free(target);
    fail_save(sink.path(), "libzip could not start an archive");
  }
  const auto check = [&](bool succeeded) {
    if (failure) std::rethrow_exception(failure);
    if (!succeeded) fail_save(sink.path(), "libzip: {}", zip_strerror(archive.get()));
  };

  for (const NewZipMember& member : members) {
    zip_source_t* input =
        zip_source_function(archive.get(), ZipCallback::call, inputs.emplace_back(member, failure).state());
    check(input != nullptr);
    const zip_int64_t added = zip_file_add(archive.get(), member.name.c_str(), input, ZIP_FL_ENC_UTF_8);
    if (added < 0) zip_source_free(input);
    check(added >= 0);
    const auto index = static_cast<zip_uint64_t>(added);
    check(zip_set_file_compression(archive.get(), index, compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                                   compress ? zip_deflate_level : 0) == 0);
    check(zip_file_set_dostime(archive.get(), index, 0, zip_first_day, 0) == 0);
  }
  // Closing frees the archive only if it succeeds.
  zip_t* closing = archive.release();
  if (zip_close(closing) != 0) archive.reset(closing);
  check(archive == nullptr);
}

}  // namespace kiln::detail::io
