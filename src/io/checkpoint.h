// The parts of the reader of PyTorch checkpoints: the file gives a pickle and storages, and those give the contents.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "io/entry.h"
#include "io/pickle.h"
#include "io/zip_archive.h"

namespace kiln::detail::io {

/// Whether `bytes` start as torch.save's files did before PyTorch 1.6.
bool is_legacy_checkpoint(Bytes bytes);

bool holds_checkpoint(const ZipReader& archive);
Contents checkpoint_contents(const std::shared_ptr<const ZipReader>& archive);

/// The bytes that one or more tensors view.
class TorchStorage {
 public:
  explicit TorchStorage(std::uint64_t size) : size_(size) {}

  /// As the pickle states it.
  std::uint64_t size() const { return size_; }

  /// These two are called only while the file is being opened.
  void read_with(std::function<Source()> read) { read_ = std::move(read); }
  void add_tensor() { ++tensors_; }

  bool readable() const { return read_ != nullptr; }
  /// A storage that several tensors view is read once, and kept while the file is open.
  Source bytes();

 private:
  std::uint64_t size_;
  std::function<Source()> read_;
  std::int64_t tensors_ = 0;
  std::mutex mutex_;
  std::optional<Source> kept_;
};

struct TorchStorages {
  std::map<std::string_view, std::shared_ptr<TorchStorage>> by_key;
  std::endian order = std::endian::little;
};

/// The storages that `pickle` refers to, which are yet to be told how to read.
TorchStorages declared_storages(const pickle::Pickle& pickle);

/// Whether this global is one of those from which PyTorch rebuilds tensors.
bool is_torch_global(std::string_view name);

/// The entry of a tensor, parameter or storage. Absent for any other object.
std::optional<Entry> torch_entry(const Source& source, const TorchStorages& storages, const std::string& name,
                                 const pickle::Object& object);

/// The tensors and values in the nested containers of `pickle`, under dotted names.
Contents flattened(const Source& source, const pickle::Pickle& pickle, const TorchStorages& storages);

}  // namespace kiln::detail::io
