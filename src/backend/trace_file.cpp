#include "backend/trace_file.h"

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <span>

#include "core/fail.h"
#include "platform/process.h"

namespace kiln::detail {
namespace {

constexpr std::size_t trace_buffer_bytes = std::size_t{64} << 10;

/// A process that is killed loses the events of about this long.
constexpr std::chrono::milliseconds trace_flush_interval{100};

std::error_code write_text_at(const File& file, std::uint64_t offset, std::string_view text) {
  std::error_code error;
  file.write_at(offset, std::as_bytes(std::span(text)), error);
  return error;
}

[[noreturn]] void fail_to_trace(const std::string& path, const std::error_code& error) {
  fail<FileError>("KILN_TRACE: cannot write \"{}\": {}", path, error.message());
}

/// Opens the file and empties it. The result is not open if another process is tracing to that file.
File open_for_tracing(const std::string& path) {
  std::error_code error;
  File file = File::open_to_write(path, error);
  if (error) fail_to_trace(path, error);
  if (file.try_lock() == File::Lock::held_by_another) return File();
  file.resize(0);  // This fails for a device, which has no length.
  return file;
}

}  // namespace

TraceFile* TraceFile::requested() {
  static TraceFile* const file = []() -> TraceFile* {
    const char* path = std::getenv("KILN_TRACE");  // NOLINT(concurrency-mt-unsafe): Kiln never sets a variable
    if (path == nullptr || *path == '\0') return nullptr;
    auto* created = new TraceFile(path);
    call_in_forked_child([] { requested()->start_anew_in_child(); });
    std::atexit([] {
      TraceFile& trace = *requested();
      const std::lock_guard lock(trace.mutex_);
      trace.is_exiting_ = true;
      if (trace.file_.is_open()) static_cast<void>(trace.flush());
    });
    return created;
  }();
  return file;
}

void TraceFile::make_room() {
  const std::lock_guard lock(mutex_);
  if (!file_.is_open()) open();
  const auto now = std::chrono::steady_clock::now();
  if (length_ > 0 && buffer_.size() < trace_buffer_bytes && now - flushed_ < trace_flush_interval) return;
  if (const std::error_code error = flush()) fail_to_trace(own_path_, error);
  flushed_ = now;
}

void TraceFile::add(std::string_view event) {
  const std::lock_guard lock(mutex_);
  buffer_.reserve(buffer_.size() + event.size() + 2);
  buffer_.append(",\n").append(event);
  if (is_exiting_) static_cast<void>(flush());
}

// Forked children, programs that they start and the ranks of one job all inherit the variable.
void TraceFile::open() {
  own_path_ = path_;
  if (!is_child_) file_ = open_for_tracing(own_path_);
  if (!file_.is_open()) {
    std::filesystem::path numbered = path_;
    own_path_ = numbered.replace_extension(fmt::format(".{}{}", process_id(), numbered.extension().string()));
    file_ = open_for_tracing(own_path_);
    if (!file_.is_open()) {
      fail<FileError>("KILN_TRACE: other processes are writing \"{}\" and \"{}\"", path_, own_path_);
    }
  }
  buffer_ = fmt::format(
      "[\n"
      R"({{"name":"process_name","ph":"M","pid":{},"args":{{"name":"Kiln"}}}})",
      process_id());
}

std::error_code TraceFile::flush() {
  constexpr std::string_view closing = "\n]\n";
  const std::uint64_t end = length_ + buffer_.size();
  std::error_code error = write_text_at(file_, length_, buffer_);
  if (!error) error = write_text_at(file_, end, closing);
  if (error) {
    // Part of the events may have fitted. Leave the file as it was.
    if (length_ > 0 && file_.resize(length_)) static_cast<void>(write_text_at(file_, length_, closing));
    return error;
  }
  length_ = end;
  buffer_.clear();
  return {};
}

void TraceFile::start_anew_in_child() {
  file_ = File();
  length_ = 0;
  buffer_.clear();
  is_child_ = true;
}

}  // namespace kiln::detail
