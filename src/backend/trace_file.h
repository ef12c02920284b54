// The file of a trace, which is a complete JSON array after every write.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "platform/fork.h"

namespace kiln::detail {

/// Events wait in a small buffer. Any thread may call it, during exit too.
class TraceFile {
 public:
  /// That of `KILN_TRACE`, or null. It is never destroyed.
  static TraceFile* requested();

  /// Opens the file, and writes the buffer if it is full or old. Throws `FileError`, and then keeps the events.
  void make_room();
  void add(std::string_view event);

 private:
  explicit TraceFile(std::string path) : path_(std::move(path)) {}

  void open();
  /// False, with `errno` set, if the system refuses.
  bool flush();
  void start_anew_in_child();

  ForkSafeMutex mutex_;
  const std::string path_;
  std::string own_path_;
  int descriptor_ = -1;
  /// Of what the file holds before its closing bracket.
  std::int64_t length_ = 0;
  std::string buffer_;
  std::chrono::steady_clock::time_point flushed_;
  bool is_child_ = false;
  bool is_exiting_ = false;
};

}  // namespace kiln::detail
