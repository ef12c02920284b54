#include "io/common/input_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cerrno>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <thread>

#include "backend/cpu/parallel/thread_pool.h"
#include "io/common/errors.h"

namespace kiln::detail::io {
namespace {

/// What one thread reads, at least. It is a whole number of huge pages.
constexpr std::int64_t read_grain_bytes = 2 << 20;

/// When descriptors are short, a file up to this size is copied rather than opened again for each read.
constexpr std::uint64_t most_bytes_for_a_descriptor = 1 << 20;

Descriptor open_to_read(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail_load(path, "a path cannot hold a NUL");
  // Without O_NONBLOCK, opening a named pipe would wait for its writer.
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.is_open()) return file;
  const int code = errno;
  std::error_code not_a_link;
  const std::string target = std::filesystem::read_symlink(path, not_a_link);
  if (not_a_link) fail_load(path, "{}", system_message(code));
  const bool annexed = code == ENOENT && target.find("/annex/objects/") != std::string::npos;
  if (annexed) fail_load(path, "this is a git-annex link whose content is absent; fetch it with `git annex get`");
  fail_load(path, "a symbolic link to {}: {}", in_quotes(target), system_message(code));
}

struct stat status_of(const std::string& path, int descriptor) {
  struct stat status = {};
  if (::fstat(descriptor, &status) != 0) fail_load(path, "cannot read it: {}", system_message(errno));
  return status;
}

bool same_time(const timespec& a, const timespec& b) { return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec; }

/// Files get their times from a clock that ticks every few milliseconds, and some file systems round those further. A
/// write in the tick of the previous one would leave the time as it is, so this waits for that tick to end.
void wait_for_tick_after(const timespec& written) {
  const double rounding = written.tv_nsec == 0 ? 2 : written.tv_nsec % 10'000'000 == 0 ? 0.01 : 0;
  constexpr double longest_tick = 0.02;
  for (timespec now = {}; ::clock_gettime(CLOCK_REALTIME_COARSE, &now) == 0;) {
    const double ahead =
        std::difftime(written.tv_sec, now.tv_sec) + 1e-9 * static_cast<double>(written.tv_nsec - now.tv_nsec);
    // A time further in the future is not from this clock.
    if (ahead < -rounding || ahead > longest_tick) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

[[noreturn]] void fail_changed(const std::string& path) {
  fail_load(path, "the file was changed in place since it was opened; load it again");
}

}  // namespace

InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(open_to_read(path_)), opened_(status_of(path_, descriptor_.number())) {
  if (S_ISDIR(opened_.st_mode)) fail_load(path_, "this is a folder, not a file");
  if (!S_ISREG(opened_.st_mode)) fail_load(path_, "this is a pipe or a device, not a regular file");
  if (size() <= small_bytes) {
    // A later write in the same tick cannot reach the copy, so there is no need to wait.
    copy_whole();
  } else {
    wait_for_tick_after(opened_.st_mtim);
    samples_ = samples(descriptor_.number());
  }
}

void InputFile::copy_whole() {
  std::string bytes(size(), '\0');
  read_from(descriptor_.number(), 0, std::as_writable_bytes(std::span(bytes)));
  check_unchanged(descriptor_.number());
  copy_ = std::move(bytes);
  samples_.clear();
}

void InputFile::spare_descriptor() {
  // The system gives out the lowest free number, so all those below this one are taken.
  rlimit limit = {};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || std::cmp_less(descriptor_.number(), limit.rlim_cur / 2)) return;
  if (size() > most_bytes_for_a_descriptor) {
    std::error_code error;
    absolute_path_ = std::filesystem::canonical(path_, error);
    if (error) return;
  } else if (!copy_) {
    copy_whole();
  }
  descriptor_ = Descriptor();
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> destination) const {
  Descriptor reopened;
  if (!absolute_path_.empty()) {
    reopened = open_to_read(absolute_path_);
    const struct stat now = status_of(path_, reopened.number());
    if (now.st_dev != opened_.st_dev || now.st_ino != opened_.st_ino) {
      fail_load(path_, "the file was replaced, and too many files are open to keep the old one; load it again");
    }
  }
  const Descriptor& file = reopened.is_open() ? reopened : descriptor_;
  if (copy_) {
    std::ranges::copy(bytes_of(*copy_).subspan(offset, destination.size()), destination.begin());
  } else {
    cpu::parallel_ranges(std::ssize(destination), read_grain_bytes, [&](std::int64_t begin, std::int64_t end) {
      const auto first = static_cast<std::size_t>(begin);
      read_from(file.number(), offset + first, destination.subspan(first, static_cast<std::size_t>(end - begin)));
    });
  }
  // A write sets the time before it changes any byte, so a check after the read covers the read too.
  if (file.is_open()) check_unchanged(file.number());
}

void InputFile::read_from(int descriptor, std::uint64_t offset, std::span<std::byte> destination) const {
  while (!destination.empty()) {
    const ssize_t count = ::pread(descriptor, destination.data(), destination.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_load(path_, "cannot read it: {}", system_message(errno));
    if (count == 0) fail_changed(path_);
    offset += static_cast<std::uint64_t>(count);
    destination = destination.subspan(static_cast<std::size_t>(count));
  }
}

std::string InputFile::samples(int descriptor) const {
  constexpr std::size_t count = 8;
  constexpr std::size_t length = 256;
  std::string bytes(count * length, '\0');
  for (std::size_t i = 0; i < count; ++i) {
    const std::span sample = std::as_writable_bytes(std::span(bytes)).subspan(i * length, length);
    read_from(descriptor, size() - length - (size() - length) / count * i, sample);
  }
  return bytes;
}

void InputFile::check_unchanged(int descriptor) const {
  const struct stat now = status_of(path_, descriptor);
  if (now.st_size != opened_.st_size || !same_time(now.st_mtim, opened_.st_mtim)) fail_changed(path_);
  // The time of the last change of status is moved by chmod, links and renames, which are harmless. It is also the only
  // trace that `cp -p` leaves if both files have one size and time, and the samples tell those cases apart.
  if (samples_.empty() || same_time(now.st_ctim, opened_.st_ctim)) return;
  if (samples(descriptor) != samples_) fail_changed(path_);
}

std::optional<Memory> InputFile::mapping() const {
  if (size() <= small_bytes) return std::nullopt;
  void* data = ::mmap(nullptr, size(), PROT_READ, MAP_PRIVATE, descriptor_.number(), 0);
  if (data == MAP_FAILED) return std::nullopt;
  return Memory(static_cast<std::byte*>(data), opened_.st_size, [](std::byte* first, std::int64_t bytes) noexcept {
    ::munmap(first, static_cast<std::size_t>(bytes));
  });
}

}  // namespace kiln::detail::io
