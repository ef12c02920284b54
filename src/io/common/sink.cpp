#include "io/common/sink.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "io/common/errors.h"
#include "ops/tensor/element_stream.h"
#include "platform/linux/file_access.h"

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

/// Every save of one target from one host tries the same names, and so comes across what a killed one left. Other hosts
/// have other names, since they may not see this one's locks.
std::string temporary_beside(const std::filesystem::path& target, int attempt) {
  std::array<char, 256> host = {};
  ::gethostname(host.data(), host.size() - 1);
  const std::size_t hash = std::hash<std::string>()(fmt::format("{}/{}", host.data(), target.filename().string()));
  return target.parent_path() / fmt::format(".kiln-{:x}-{}.tmp", hash, attempt);
}

bool is_file_named(const Descriptor& file, const std::string& name) {
  struct stat opened = {};
  struct stat named = {};
  return ::fstat(file.number(), &opened) == 0 && ::lstat(name.c_str(), &named) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

/// A save holds a lock on its temporary file, so one that can be locked belongs to a process that has died.
void remove_if_abandoned(const std::string& temporary) {
  const Descriptor file(::open(temporary.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (file.is_open() && ::flock(file.number(), LOCK_EX | LOCK_NB) == 0 && is_file_named(file, temporary)) {
    ::unlink(temporary.c_str());
  }
}

/// The path by which an unnamed file can be linked without privileges.
std::string path_in_proc(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.number()); }

/// Holds back this thread's signals, such as that of Ctrl-C, for as long as it lives.
class HeldSignals {
 public:
  HeldSignals() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  ~HeldSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

 private:
  sigset_t before_ = {};
};

/// Makes a rename survive a loss of power. The new file is in place by now, so a failure is not one of the save.
void flush_folder_of(const std::filesystem::path& file) {
  const Descriptor folder(::open((file.parent_path() / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.is_open()) ::fsync(folder.number());
}

}  // namespace

Sink::Sink(std::string path, Temporary preferred) : path_(std::move(path)) {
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
  const mode_t mode = replaces ? 0600 : 0666;
  if (preferred == Temporary::named || !open_unnamed(mode)) open_named(mode);
  try {
    if (replaces) inherit_access(file_.number(), path_, old);
  } catch (...) {
    remove_temporary();
    throw;
  }
}

Sink::~Sink() { remove_temporary(); }

void Sink::remove_temporary() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

bool Sink::open_unnamed(mode_t mode) {
  const std::string folder = std::filesystem::path(target_).parent_path() / ".";
  file_ = Descriptor(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  if (!file_.is_open() || ::access(path_in_proc(file_).c_str(), F_OK) != 0) return false;
  ::flock(file_.number(), LOCK_EX | LOCK_NB);
  return true;
}

void Sink::open_named(mode_t mode) {
  for (int attempt = 0; temporary_.empty(); ++attempt) {
    std::string name = temporary_beside(target_, attempt);
    remove_if_abandoned(name);
    Descriptor file(::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!file.is_open()) {
      if (errno != EEXIST && errno != EINTR) fail_to("create a file in its folder");
      continue;
    }
    // Until it is locked, another save can take it for abandoned. Where there are no locks, none does.
    const bool taken =
        ::flock(file.number(), LOCK_EX | LOCK_NB) == 0 ? !is_file_named(file, name) : errno == EWOULDBLOCK;
    if (taken) continue;
    file_ = std::move(file);
    temporary_ = std::move(name);
  }
}

void Sink::write(Bytes bytes) {
  constexpr std::size_t most_per_call = 1 << 30;
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.number(), bytes.data(), std::min(bytes.size(), most_per_call));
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
  const off_t offset = ::lseek(file_.number(), 0, SEEK_CUR);
  if (offset < 0) fail_to("seek");
  return static_cast<std::uint64_t>(offset);
}

void Sink::seek(std::int64_t offset, int whence) {
  if (::lseek(file_.number(), offset, whence) < 0) fail_to("seek");
}

bool Sink::link_as(const std::string& name) const {
  if (::linkat(AT_FDCWD, path_in_proc(file_).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  if (errno != EEXIST) fail_to("create it");
  return false;
}

void Sink::move_into_place() {
  const HeldSignals held;
  for (int attempt = 0; temporary_.empty(); ++attempt) {
    std::string name = temporary_beside(target_, attempt);
    remove_if_abandoned(name);
    if (link_as(target_)) return;
    // A link cannot replace a file, so the new one has a temporary name from this system call to the next.
    if (link_as(name)) temporary_ = std::move(name);
  }
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_to("replace it");
  temporary_.clear();
}

void Sink::commit() {
  // Network file systems report a full disk as late as these two calls. Closing a duplicate keeps the lock.
  if (::fsync(file_.number()) != 0 && errno != EINVAL) fail_to("write");
  const int duplicate = ::fcntl(file_.number(), F_DUPFD_CLOEXEC, 0);
  if (duplicate >= 0 && ::close(duplicate) != 0 && errno != EINTR) fail_to("write");
  move_into_place();
  // A child that was forked meanwhile shares the descriptor, and would keep the finished file locked.
  ::flock(file_.number(), LOCK_UN);
  file_ = Descriptor();
  flush_folder_of(target_);
}

void Sink::fail_to(const char* action) const { fail_save(path_, "cannot {}: {}", action, system_message(errno)); }

}  // namespace kiln::detail::io
