// The storages of a PyTorch checkpoint, which its tensors view.
#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "io/common/source.h"
#include "kiln/error.h"

namespace kiln::detail::io {

/// The bytes that one or more tensors view.
class TorchStorage {
 public:
  explicit TorchStorage(std::uint64_t size) : size_(size) {}

  /// The size in bytes, as the pickle states it.
  std::uint64_t size() const { return size_; }

  // These three are called only while the file is being opened.
  /// Reading a part of `compressed` bytes takes as long as reading all that precedes it.
  void read_from(Source data, bool compressed);
  void refuse(const FileError& error) { failure_ = error; }
  /// Throws what was given to `refuse`.
  void add_tensor();

  bool readable() const { return data_.has_value(); }

  /// Returns the whole storage, for a tensor of `wanted` bytes that are spread over `reach` bytes. The tensor reads its
  /// own part later, unless several tensors would read much the same bytes: those share one copy.
  Source bytes(std::uint64_t wanted, std::uint64_t reach);

 private:
  std::uint64_t size_;
  std::optional<Source> data_;
  bool compressed_ = false;
  std::optional<FileError> failure_;
  std::int64_t tensors_ = 0;
  std::mutex mutex_;
  /// One copy of the bytes, for as long as a tensor views it or `kept_` holds it.
  std::weak_ptr<const Memory> shared_;
  std::shared_ptr<const Memory> kept_;
};

struct TorchStorages {
  std::map<std::string_view, std::shared_ptr<TorchStorage>> by_key;
  std::endian order = std::endian::little;
};

}  // namespace kiln::detail::io
