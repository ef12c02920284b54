#include "io/sink.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "io/errors.h"
#include "ops/element_stream.h"

namespace kiln::detail::io {
namespace {

/// Where `path` leads, which need not exist. Renaming onto a link would replace the link.
std::filesystem::path behind_links(const std::string& path) {
  constexpr int most_links = 40;
  std::filesystem::path target = path;
  for (int i = 0; i < most_links; ++i) {
    std::error_code not_a_link;
    const std::filesystem::path next = std::filesystem::read_symlink(target, not_a_link);
    if (not_a_link) return target;
    target = target.parent_path() / next;
  }
  fail_save(path, "{}", system_message(ELOOP));
}

std::string temporary_beside(const std::filesystem::path& target) {
  static std::atomic<unsigned> serial{0};
  return target.parent_path() / fmt::format(".kiln-{}-{}.tmp", ::getpid(), serial.fetch_add(1));
}

/// Gives the file the owner, group and permissions of `model`, as far as this user and this file system can.
void inherit_access(int descriptor, const struct stat& model) {
  const bool same_group = ::fchown(descriptor, model.st_uid, model.st_gid) == 0 ||
                          ::fchown(descriptor, static_cast<uid_t>(-1), model.st_gid) == 0;
  // Another group gets no more than everyone had.
  const mode_t mode = same_group ? model.st_mode & 0777U : (model.st_mode & 0707U) | (model.st_mode & 07U) << 3U;
  ::fchmod(descriptor, mode);
}

/// Makes a rename survive a loss of power. The new file is in place by now, so a failure is not one of the save.
void flush_folder_of(const std::filesystem::path& file) {
  const int folder = ::open((file.parent_path() / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  ::fsync(folder);
  ::close(folder);
}

}  // namespace

Sink::Sink(std::string path) : path_(std::move(path)) {
  if (path_.find('\0') != std::string::npos) fail_save(path_, "a path cannot hold a NUL");
  if (path_.empty()) fail_save(path_, "the path is empty");
  struct stat old = {};
  const bool replaces = ::stat(path_.c_str(), &old) == 0;
  if (!replaces && errno != ENOENT) fail_to("create it");
  if (replaces) {
    if (S_ISDIR(old.st_mode)) fail_save(path_, "this is a folder, not a file");
    if (!S_ISREG(old.st_mode)) fail_save(path_, "this is a pipe or a device, not a regular file");
    // A rename asks only the folder, and would replace a file that was made read-only to protect it.
    if (::faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) != 0) fail_to("replace it");
  }
  target_ = behind_links(path_);
  while (descriptor_ < 0) {
    temporary_ = temporary_beside(target_);
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
    if (descriptor_ < 0 && errno != EEXIST && errno != EINTR) fail_to("create a file in its folder");
  }
  if (replaces) inherit_access(descriptor_, old);
}

Sink::~Sink() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void Sink::write(Bytes bytes) {
  constexpr std::size_t most_per_call = 1 << 30;
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), std::min(bytes.size(), most_per_call));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write");
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

void Sink::write_elements(const AnyTensor& x) {
  ElementStream stream(x);
  for (Bytes piece = stream.next(); !piece.empty(); piece = stream.next()) write(piece);
}

void Sink::write_zeros(std::uint64_t count) {
  static constexpr std::array<std::byte, 4096> zeros = {};
  while (count > 0) {
    const Bytes some = Bytes(zeros).first(std::min<std::uint64_t>(count, zeros.size()));
    write(some);
    count -= some.size();
  }
}

std::uint64_t Sink::position() const {
  const off_t offset = ::lseek(descriptor_, 0, SEEK_CUR);
  if (offset < 0) fail_to("seek");
  return static_cast<std::uint64_t>(offset);
}

void Sink::seek(std::int64_t offset, int whence) {
  if (::lseek(descriptor_, offset, whence) < 0) fail_to("seek");
}

void Sink::commit() {
  // Network file systems report a full disk as late as these two calls.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_to("write");
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) fail_to("write");
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_to("replace it");
  temporary_.clear();
  flush_folder_of(target_);
}

void Sink::fail_to(const char* action) const { fail_save(path_, "cannot {}: {}", action, system_message(errno)); }

}  // namespace kiln::detail::io
