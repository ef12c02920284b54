// The file of a trace, which is a complete JSON array after every write.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "platform/file.h"
#include "platform/fork.h"

namespace kiln::detail {

/// Events wait in a small buffer. Any thread may add them, during exit too.
class TraceFile {
 public:
  /// The file that `KILN_TRACE` names, or null. It is never destroyed.
  static TraceFile* requested();

  /// Opens the file, and writes the buffer if it is full or old. Throws `FileError`, and then keeps the events.
  void make_room();
  void add(std::string_view event);

 private:
  explicit TraceFile(std::string path) : path_(std::move(path)) {}

  void open();
  /// Writes the buffer, and returns the cause if the system refuses.
  std::error_code flush();
  void start_anew_in_child();

  ForkSafeMutex mutex_;
  const std::string path_;
  std::string own_path_;
  File file_;
  /// The bytes that the file holds before its closing bracket.
  std::uint64_t length_ = 0;
  std::string buffer_;
  std::chrono::steady_clock::time_point flushed_;
  bool is_child_ = false;
  bool is_exiting_ = false;
};

}  // namespace kiln::detail
