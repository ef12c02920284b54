// The parts of the reader of PyTorch checkpoints: the file gives a pickle and storages, and those give the contents.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "io/common/entry.h"
#include "io/pytorch/pickle.h"
#include "io/zip/archive.h"

namespace kiln::detail::io {

/// Whether `source` starts as torch.save's files did before PyTorch 1.6.
bool is_legacy_checkpoint(const Source& source);

bool holds_checkpoint(const ZipReader& archive);
Contents checkpoint_contents(const std::shared_ptr<const ZipReader>& archive);

/// The bytes that one or more tensors view.
class TorchStorage {
 public:
  explicit TorchStorage(std::uint64_t size) : size_(size) {}

  /// As the pickle states it.
  std::uint64_t size() const { return size_; }

  // These three are called only while the file is being opened.
  /// Reading a part of `compressed` bytes takes as long as reading all that precedes it.
  void read_from(Source data, bool compressed);
  void refuse(const FileError& error) { failure_ = error; }
  /// Throws what was given to `refuse`.
  void add_tensor();

  bool readable() const { return data_.has_value(); }

  /// The whole storage, for a tensor of `wanted` bytes that are spread over `reach`. It is left for the tensor to read
  /// its own part, unless several tensors would read much the same bytes.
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

/// The storages that `pickle` refers to, which are yet to be told how to read.
TorchStorages declared_storages(const pickle::Pickle& pickle);

/// Whether the object is a tensor, a parameter or a storage.
bool is_torch_tensor(const pickle::Object& object);

/// The entry of such an object. Throws `FileError` if it is damaged.
Entry torch_entry(const Source& source, const TorchStorages& storages, const std::string& name,
                  const pickle::Object& object);

/// The tensors and values in the nested containers and objects of `pickle`, under dotted names.
Contents flattened(const Source& source, const pickle::Pickle& pickle, const TorchStorages& storages);

}  // namespace kiln::detail::io
