// The base of the sources through which libzip reads and writes Kiln's files.
#pragma once

#include <zip.h>

#include <cstdint>
#include <exception>

namespace kiln::detail::io {

/// A source of libzip's. Exceptions cannot pass through C, so the first one waits in `failure`.
class ZipCallback {
 public:
  explicit ZipCallback(std::exception_ptr& failure) : failure_(failure) {}
  virtual ~ZipCallback() = default;

  static zip_int64_t call(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) noexcept {
    ZipCallback& self = *static_cast<ZipCallback*>(state);
    if (command == ZIP_SOURCE_ERROR) {
      zip_error_t error;
      zip_error_init(&error);
      zip_error_set(&error, ZIP_ER_INTERNAL, 0);
      return zip_error_to_data(&error, data, length);
    }
    try {
      return self.answer(command, data, length);
    } catch (...) {
      if (!self.failure_) self.failure_ = std::current_exception();
      return -1;
    }
  }

  void* state() { return this; }

 protected:
  static zip_int64_t report_size(void* data, std::uint64_t size) {
    auto* stat = static_cast<zip_stat_t*>(data);
    zip_stat_init(stat);
    stat->valid = ZIP_STAT_SIZE;
    stat->size = size;
    return sizeof(zip_stat_t);
  }

 private:
  virtual zip_int64_t answer(zip_source_cmd_t command, void* data, zip_uint64_t length) = 0;

  std::exception_ptr& failure_;
};

}  // namespace kiln::detail::io
