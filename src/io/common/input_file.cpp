#include "io/common/input_file.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "backend/cpu/parallel/thread_pool.h"
#include "io/common/errors.h"

namespace kiln::detail::io {
namespace {

/// Each thread reads at least this much, which is a whole number of huge pages.
constexpr std::int64_t read_grain_bytes = 2 << 20;

/// When handles are scarce, a file up to this size is copied rather than opened again for each read.
constexpr std::uint64_t most_bytes_to_copy = 1 << 20;

File open_to_load(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail_load(path, "a path cannot hold a NUL");
  std::error_code error;
  File file = File::open_to_read(path, error);
  if (!error) return file;
  std::error_code not_a_link;
  const std::string target = std::filesystem::read_symlink(path, not_a_link);
  if (not_a_link) fail_load(path, "{}", error.message());
  if (error == std::errc::no_such_file_or_directory && target.find("/annex/objects/") != std::string::npos) {
    fail_load(path, "this is a git-annex link whose content is absent; fetch it with `git annex get`");
  }
  fail_load(path, "a symbolic link to {}: {}", in_quotes(target), error.message());
}

FileStatus status_of(const std::string& path, const File& file) {
  std::error_code error;
  const FileStatus status = file.status(error);
  if (error) fail_load(path, "cannot read it: {}", error.message());
  return status;
}

[[noreturn]] void fail_changed(const std::string& path) {
  fail_load(path, "the file was changed in place since it was opened; load it again");
}

}  // namespace

InputFile::InputFile(std::string path)
    : path_(std::move(path)), file_(open_to_load(path_)), opened_(status_of(path_, file_)) {
  if (opened_.type == FileStatus::Type::directory) fail_load(path_, "this is a folder, not a file");
  if (opened_.type != FileStatus::Type::regular) fail_load(path_, "this is a pipe or a device, not a regular file");
  if (size() <= small_bytes) {
    // A later write cannot reach the copy, so there is no need to wait for the clock.
    copy_whole();
  } else {
    // A write in the same tick of the clock as the previous one would leave the file's time as it is.
    wait_for_file_clock_after(opened_.modified);
    samples_ = samples(file_);
  }
}

void InputFile::copy_whole() {
  std::string bytes(size(), '\0');
  read_from(file_, 0, std::as_writable_bytes(std::span(bytes)));
  check_unchanged(file_);
  copy_ = std::move(bytes);
  samples_.clear();
}

void InputFile::finish_opening() {
  if (!file_.are_handles_scarce()) return;
  if (size() > most_bytes_to_copy) {
    std::error_code error;
    absolute_path_ = std::filesystem::canonical(path_, error);
    if (error) return;
  } else if (!copy_) {
    copy_whole();
  }
  file_ = File();
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> destination) const {
  File reopened;
  if (!absolute_path_.empty()) {
    reopened = open_to_load(absolute_path_);
    if (!status_of(path_, reopened).is_same_file(opened_)) {
      fail_load(path_, "the file was replaced, and too many files are open to keep the old one; load it again");
    }
  }
  const File& file = reopened.is_open() ? reopened : file_;
  if (copy_) {
    std::ranges::copy(bytes_of(*copy_).subspan(offset, destination.size()), destination.begin());
  } else {
    cpu::parallel_ranges(std::ssize(destination), read_grain_bytes, [&](std::int64_t begin, std::int64_t end) {
      const auto first = static_cast<std::size_t>(begin);
      read_from(file, offset + first, destination.subspan(first, static_cast<std::size_t>(end - begin)));
    });
  }
  // A write sets the time before it changes any byte, so a check after the read covers the read too.
  if (file.is_open()) check_unchanged(file);
}

void InputFile::read_from(const File& file, std::uint64_t offset, std::span<std::byte> destination) const {
  std::error_code error;
  const std::size_t count = file.read_at(offset, destination, error);
  if (error) fail_load(path_, "cannot read it: {}", error.message());
  if (count < destination.size()) fail_changed(path_);
}

std::string InputFile::samples(const File& file) const {
  constexpr std::size_t count = 8;
  constexpr std::size_t length = 256;
  std::string bytes(count * length, '\0');
  for (std::size_t i = 0; i < count; ++i) {
    const std::span sample = std::as_writable_bytes(std::span(bytes)).subspan(i * length, length);
    read_from(file, size() - length - (size() - length) / count * i, sample);
  }
  return bytes;
}

void InputFile::check_unchanged(const File& file) const {
  const FileStatus now = status_of(path_, file);
  if (now.size != opened_.size || now.modified != opened_.modified) fail_changed(path_);
  // The time of the last change of status is moved by chmod, links and renames, which are harmless. It is also the only
  // trace that `cp -p` leaves if both files have one size and time, and the samples tell those cases apart.
  if (samples_.empty() || now.status_changed == opened_.status_changed) return;
  if (samples(file) != samples_) fail_changed(path_);
}

std::optional<Memory> InputFile::mapping() const {
  if (size() <= small_bytes) return std::nullopt;
  std::byte* data = file_.map(size());
  if (data == nullptr) return std::nullopt;
  return Memory(data, static_cast<std::int64_t>(size()), File::unmap);
}

}  // namespace kiln::detail::io
