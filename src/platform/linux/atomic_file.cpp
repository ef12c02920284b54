#include "platform/atomic_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <tuple>
#include <utility>

#include "kiln/error.h"
#include "platform/linux/descriptor.h"
#include "platform/linux/file_access.h"

namespace kiln::detail {
namespace {

[[noreturn]] void fail_to(const char* action) {
  throw FileError(fmt::format("cannot {}: {}", action, last_system_error().message()));
}

/// Follows symbolic links to a file that need not exist. Renaming onto a link would replace the link.
std::filesystem::path behind_links(const std::string& path) {
  constexpr int most_links = 40;
  std::filesystem::path target = path;
  for (int i = 0; i < most_links; ++i) {
    std::error_code not_a_link;
    const std::filesystem::path next = std::filesystem::read_symlink(target, not_a_link);
    if (not_a_link) return target;
    target = target.parent_path() / next;
  }
  throw FileError(std::generic_category().message(ELOOP));
}

/// Every write to one target from one host tries the same names, and so comes across what a killed one left. Other
/// hosts have other names, since they may not see this one's locks.
std::string temporary_beside(const std::filesystem::path& target, int attempt) {
  std::array<char, 256> host = {};
  ::gethostname(host.data(), host.size() - 1);
  const std::size_t hash = std::hash<std::string>()(fmt::format("{}/{}", host.data(), target.filename().string()));
  return target.parent_path() / fmt::format(".kiln-{:x}-{}.tmp", hash, attempt);
}

bool is_file_named(const File& file, const std::string& name) {
  struct stat opened = {};
  struct stat named = {};
  return ::fstat(descriptor_of(file), &opened) == 0 && ::lstat(name.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

/// A writer holds a lock on its temporary file, so one that can be locked belongs to a process that has died.
void remove_if_abandoned(const std::string& temporary) {
  const File file(::open(temporary.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (file.is_open() && file.try_lock() == File::Lock::acquired && is_file_named(file, temporary)) {
    ::unlink(temporary.c_str());
  }
}

void remove_temporary(const std::string& temporary) {
  if (!temporary.empty()) ::unlink(temporary.c_str());
}

/// The path by which an unnamed file can be linked without privileges.
std::string path_in_proc(const File& file) { return fmt::format("/proc/self/fd/{}", file.handle()); }

/// The result is not open if the system cannot make an unnamed file there, or could not name it later.
File open_unnamed_beside(const std::filesystem::path& target, mode_t mode) {
  File file(::open((target.parent_path() / ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  if (!file.is_open() || ::access(path_in_proc(file).c_str(), F_OK) != 0) return File();
  file.try_lock();
  return file;
}

/// Returns the new file and its name.
std::pair<File, std::string> open_named_beside(const std::filesystem::path& target, mode_t mode) {
  for (int attempt = 0;; ++attempt) {
    std::string name = temporary_beside(target, attempt);
    remove_if_abandoned(name);
    File file(::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!file.is_open()) {
      if (errno != EEXIST && errno != EINTR) fail_to("create a file in its folder");
      continue;
    }
    // Until the file is locked, another writer can remove it as abandoned. Where there are no locks, none does.
    const File::Lock lock = file.try_lock();
    if (lock == File::Lock::unsupported || (lock == File::Lock::acquired && is_file_named(file, name))) {
      return {std::move(file), std::move(name)};
    }
  }
}

/// Gives an unnamed file a name. Returns false if the name is taken.
bool link_as(const File& file, const std::string& name) {
  if (::linkat(AT_FDCWD, path_in_proc(file).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  if (errno != EEXIST) fail_to("create it");
  return false;
}

/// Blocks this thread's signals, such as that of Ctrl-C, for as long as it lives.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;

 private:
  sigset_t before_ = {};
};

/// Makes `file` the target. `temporary` follows the file's temporary name, so that it can be removed after a failure.
void rename_to_target(const File& file, std::string& temporary, const std::string& target) {
  const BlockedSignals blocked;
  for (int attempt = 0; temporary.empty(); ++attempt) {
    std::string name = temporary_beside(target, attempt);
    remove_if_abandoned(name);
    if (link_as(file, target)) return;
    // A link cannot replace a file, so the new one has a temporary name from this system call to the next.
    if (link_as(file, name)) temporary = std::move(name);
  }
  if (std::rename(temporary.c_str(), target.c_str()) != 0) fail_to("replace it");
  temporary.clear();
}

/// Makes a rename survive a loss of power. The target has been replaced by now, so a failure here is ignored.
void flush_folder_of(const std::filesystem::path& file) {
  const File folder(::open((file.parent_path() / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.is_open()) ::fsync(descriptor_of(folder));
}

}  // namespace

AtomicFile::AtomicFile(const std::string& path, Temporary preferred) {
  if (path.find('\0') != std::string::npos) throw FileError("a path cannot hold a NUL");
  if (path.empty()) throw FileError("the path is empty");
  struct stat old = {};
  const bool replaces = ::stat(path.c_str(), &old) == 0;
  if (!replaces && errno != ENOENT) fail_to("create it");
  if (replaces) {
    if (S_ISDIR(old.st_mode)) throw FileError("this is a folder, not a file");
    if (!S_ISREG(old.st_mode)) throw FileError("this is a pipe or a device, not a regular file");
    // A rename needs rights only to the folder, and so would replace a file that was made read-only to protect it.
    if (::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) fail_to("replace it");
  }
  target_ = behind_links(path);
  const mode_t mode = replaces ? 0600 : 0666;
  if (preferred == Temporary::unnamed) file_ = open_unnamed_beside(target_, mode);
  if (!file_.is_open()) std::tie(file_, temporary_) = open_named_beside(target_, mode);
  try {
    if (replaces) inherit_access(file_, path, {old.st_uid, old.st_gid, old.st_mode});
  } catch (...) {
    remove_temporary(temporary_);
    throw;
  }
}

AtomicFile::~AtomicFile() { remove_temporary(temporary_); }

void AtomicFile::write(std::span<const std::byte> bytes) {
  constexpr std::size_t most_per_call = 1 << 30;
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_of(file_), bytes.data(), std::min(bytes.size(), most_per_call));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write");
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

std::uint64_t AtomicFile::position() const {
  const off_t offset = ::lseek(descriptor_of(file_), 0, SEEK_CUR);
  if (offset < 0) fail_to("seek");
  return static_cast<std::uint64_t>(offset);
}

void AtomicFile::seek(std::int64_t offset, int whence) {
  if (::lseek(descriptor_of(file_), offset, whence) < 0) fail_to("seek");
}

void AtomicFile::commit() {
  // Network file systems report a full disk as late as these two calls. Closing a duplicate keeps the lock.
  if (::fsync(descriptor_of(file_)) != 0 && errno != EINVAL) fail_to("write");
  const int duplicate = ::fcntl(descriptor_of(file_), F_DUPFD_CLOEXEC, 0);
  if (duplicate >= 0 && ::close(duplicate) != 0 && errno != EINTR) fail_to("write");
  rename_to_target(file_, temporary_, target_);
  // A child that was forked meanwhile shares the descriptor, and would keep the finished file locked.
  ::flock(descriptor_of(file_), LOCK_UN);
  file_ = File();
  flush_folder_of(target_);
}

}  // namespace kiln::detail
