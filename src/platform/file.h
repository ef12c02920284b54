// An open file that is read or written at given offsets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <system_error>
#include <utility>

namespace kiln::detail {

struct FileTime {
  std::int64_t seconds = 0;
  std::int64_t nanoseconds = 0;

  friend bool operator==(const FileTime&, const FileTime&) = default;
};

struct FileStatus {
  enum class Type : std::uint8_t { regular, directory, other };

  Type type = Type::other;
  std::uint64_t size = 0;
  /// These two tell the file from all others on the machine, whatever its name.
  std::uint64_t device = 0;
  std::uint64_t index = 0;
  FileTime modified;
  /// A write moves this time too, and so does a change of the file's permissions, links or name.
  FileTime status_changed;

  bool is_same_file(const FileStatus& other) const { return device == other.device && index == other.index; }
};

/// Closes the file when it is destroyed. Programs that the process starts do not inherit it. As in `std::filesystem`, a
/// failure is reported in `error`, which is cleared on success.
class File {
 public:
  /// The system's own number for an open file. It is negative for none.
  using Handle = std::intptr_t;

  enum class Lock : std::uint8_t { acquired, held_by_another, unsupported };

  explicit File(Handle handle = -1) : handle_(handle) {}
  File(File&& other) noexcept : handle_(std::exchange(other.handle_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~File();

  /// Neither of these waits for the other end of a named pipe. The second creates a missing file, and leaves the
  /// contents of an existing one.
  static File open_to_read(const std::string& path, std::error_code& error);
  static File open_to_write(const std::string& path, std::error_code& error);

  bool is_open() const { return handle_ >= 0; }
  Handle handle() const { return handle_; }

  FileStatus status(std::error_code& error) const;

  /// Returns how many bytes were read, which is less than asked only at the end of the file or on a failure.
  std::size_t read_at(std::uint64_t offset, std::span<std::byte> destination, std::error_code& error) const;
  void write_at(std::uint64_t offset, std::span<const std::byte> bytes, std::error_code& error) const;
  /// Returns false if the system refuses, as it does for a device.
  bool resize(std::uint64_t size) const;

  /// Tries, without waiting, to take an exclusive advisory lock. The lock lasts until the file is closed.
  Lock try_lock() const;

  /// Maps the first `size` bytes for reading, or returns null. The mapping outlives the file, until `unmap`.
  std::byte* map(std::uint64_t size) const;
  static void unmap(std::byte* data, std::int64_t size) noexcept;

  /// Whether the process already had half of the files open that it may have, when it opened this one.
  bool are_handles_scarce() const;

 private:
  Handle handle_;
};

/// Waits until any new write would give a file a later time than `modified`. Files get their times from a clock that
/// ticks every few milliseconds, and some file systems round those times further.
void wait_for_file_clock_after(const FileTime& modified);

}  // namespace kiln::detail
