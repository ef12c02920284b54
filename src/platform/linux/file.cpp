#include "platform/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <ctime>
#include <thread>

#include "platform/linux/descriptor.h"

namespace kiln::detail {
namespace {

File open_with_flags(const std::string& path, int flags, std::error_code& error) {
  File file(::open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666));
  error = file.is_open() ? std::error_code() : last_system_error();
  return file;
}

}  // namespace

File::~File() {
  if (is_open()) ::close(descriptor_of(*this));
}

File File::open_to_read(const std::string& path, std::error_code& error) {
  return open_with_flags(path, O_RDONLY, error);
}

File File::open_to_write(const std::string& path, std::error_code& error) {
  return open_with_flags(path, O_WRONLY | O_CREAT, error);
}

FileStatus File::status(std::error_code& error) const {
  struct stat found = {};
  error = ::fstat(descriptor_of(*this), &found) == 0 ? std::error_code() : last_system_error();
  using Type = FileStatus::Type;
  const Type irregular_type = S_ISDIR(found.st_mode) ? Type::directory : Type::other;
  return {.type = S_ISREG(found.st_mode) ? Type::regular : irregular_type,
          .size = static_cast<std::uint64_t>(found.st_size),
          .device = found.st_dev,
          .index = found.st_ino,
          .modified = {found.st_mtim.tv_sec, found.st_mtim.tv_nsec},
          .status_changed = {found.st_ctim.tv_sec, found.st_ctim.tv_nsec}};
}

std::size_t File::read_at(std::uint64_t offset, std::span<std::byte> destination, std::error_code& error) const {
  error.clear();
  std::size_t done = 0;
  while (done < destination.size()) {
    const ssize_t count = ::pread(descriptor_of(*this), destination.data() + done, destination.size() - done,
                                  static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) error = last_system_error();
    if (count <= 0) break;
    done += static_cast<std::size_t>(count);
  }
  return done;
}

void File::write_at(std::uint64_t offset, std::span<const std::byte> bytes, std::error_code& error) const {
  error.clear();
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        ::pwrite(descriptor_of(*this), bytes.data() + done, bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      error = count < 0 ? last_system_error() : std::make_error_code(std::errc::io_error);
      return;
    }
    done += static_cast<std::size_t>(count);
  }
}

bool File::resize(std::uint64_t size) const { return ::ftruncate(descriptor_of(*this), static_cast<off_t>(size)) == 0; }

File::Lock File::try_lock() const {
  if (::flock(descriptor_of(*this), LOCK_EX | LOCK_NB) == 0) return Lock::acquired;
  return errno == EWOULDBLOCK ? Lock::held_by_another : Lock::unsupported;
}

std::byte* File::map(std::uint64_t size) const {
  void* data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_of(*this), 0);
  return data != MAP_FAILED ? static_cast<std::byte*>(data) : nullptr;
}

void File::unmap(std::byte* data, std::int64_t size) noexcept { ::munmap(data, static_cast<std::size_t>(size)); }

bool File::are_handles_scarce() const {
  // The system gives out the lowest free number, so all those below this one were taken.
  rlimit limit = {};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 && std::cmp_greater_equal(handle_, limit.rlim_cur / 2);
}

void wait_for_file_clock_after(const FileTime& modified) {
  const double rounding = modified.nanoseconds == 0 ? 2 : modified.nanoseconds % 10'000'000 == 0 ? 0.01 : 0;
  constexpr double longest_tick = 0.02;
  for (timespec now = {}; ::clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0;) {
    const double ahead =
        std::difftime(modified.seconds, now.tv_sec) + 1e-9 * static_cast<double>(modified.nanoseconds - now.tv_nsec);
    // A time further in the future is not from this clock.
    if (ahead < -rounding || ahead > longest_tick) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace kiln::detail
