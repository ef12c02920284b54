#include "io/source.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "io/errors.h"

namespace kiln::detail::io {
namespace {

/// A file that is open for reading.
class InputFile {
 public:
  // Without O_NONBLOCK, opening a named pipe would wait for its writer.
  explicit InputFile(const std::string& path) : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ >= 0) return;
    const int code = errno;
    std::error_code not_a_link;
    const std::string target = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) fail_load(path, "{}", system_message(code));
    const bool annexed = code == ENOENT && target.find("/annex/objects/") != std::string::npos;
    if (annexed) fail_load(path, "this is a git-annex link whose content is absent; fetch it with `git annex get`");
    fail_load(path, "a symbolic link to {}: {}", in_quotes(target), system_message(code));
  }
  ~InputFile() { ::close(descriptor_); }
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

Memory mapped_file(const std::string& path, int descriptor, std::int64_t size) {
  void* data = ::mmap(nullptr, static_cast<std::size_t>(size), PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) {
    fail_load(path, "cannot map it: {}; {{.map = false}} reads it instead", system_message(errno));
  }
  return {static_cast<std::byte*>(data), size,
          [](std::byte* first, std::int64_t bytes) noexcept { ::munmap(first, static_cast<std::size_t>(bytes)); }};
}

Memory copied_file(const std::string& path, int descriptor, std::int64_t size) {
  constexpr std::int64_t most_per_call = 1 << 30;
  Memory memory = allocate_host(size);
  for (std::int64_t done = 0; done < size;) {
    const auto wanted = static_cast<std::size_t>(std::min(size - done, most_per_call));
    const ssize_t count = ::read(descriptor, memory.data() + done, wanted);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_load(path, "cannot read it: {}", system_message(errno));
    if (count == 0) fail_load(path, "the file was cut off while it was being read");
    done += count;
  }
  return memory;
}

void check_present(const Source& source, std::uint64_t offset, std::uint64_t count, std::string_view what) {
  if (offset <= source.size() && count <= source.size() - offset) return;
  fail_load(source.path(), "the file is cut off in {}, which needs {} bytes where {} are left", what, count,
            source.size() - std::min(offset, source.size()));
}

}  // namespace

Source Source::open(const std::string& path, bool map) {
  if (path.find('\0') != std::string::npos) fail_load(path, "a path cannot hold a NUL");
  const InputFile file(path);
  struct stat status = {};
  if (::fstat(file.descriptor(), &status) != 0) fail_load(path, "{}", system_message(errno));
  if (S_ISDIR(status.st_mode)) fail_load(path, "this is a folder, not a file");
  if (!S_ISREG(status.st_mode)) fail_load(path, "this is a pipe or a device, not a regular file");
  if (status.st_size == 0) return Source(path);
  return Source(path).with_memory((map ? mapped_file : copied_file)(path, file.descriptor(), status.st_size));
}

Source Source::copy_of(Bytes bytes, const std::string& path) {
  if (bytes.empty()) return Source(path);
  Memory memory = allocate_host(std::ssize(bytes));
  std::ranges::copy(bytes, memory.data());
  return Source(path).with_memory(std::move(memory));
}

Source Source::part(std::uint64_t offset, std::uint64_t count, std::string_view what) const {
  check_present(*this, offset, count, what);
  Source result = *this;
  result.bytes_ = bytes_.subspan(offset, count);
  return result;
}

Source Source::with_memory(Memory memory) const {
  Source result = *this;
  result.bytes_ = {memory.data(), static_cast<std::size_t>(memory.bytes())};
  result.owner_ = std::make_shared<const Memory>(std::move(memory));
  return result;
}

Bytes ByteReader::bytes(std::uint64_t count, std::string_view what) {
  check_present(source_, position_, count, what);
  return source_.bytes().subspan(std::exchange(position_, position_ + count), count);
}

}  // namespace kiln::detail::io
