// The files beside a model that hold the elements of its tensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "io/common/source.h"

namespace kiln::onnx {

/// Where a tensor says that its elements are.
struct ExternalRange {
  std::string location = {};
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// Each file is opened once, when it is first needed. Any number of threads may use this.
class ExternalData {
 public:
  explicit ExternalData(std::string model_path);

  /// `id` tells the tensor from all others of the model. Throws `FileError` if the file is outside the model's folder
  /// or lacks the range.
  detail::io::Source bytes(std::uint64_t id, const std::string& name, const ExternalRange& range);

 private:
  struct DataFile {
    detail::io::Source source;
    /// The tensors that have been read from it, and the sum of their sizes.
    std::set<std::uint64_t> tensors = {};
    std::uint64_t bytes = 0;
  };

  std::filesystem::path resolved(const std::string& name, const std::string& location) const;
  DataFile& opened(const std::string& name, const std::string& location);

  std::string model_path_;
  /// The folder that the model was named in, and the one that its bytes are in. They differ if it is a symbolic link.
  /// Neither has a link in its path, nor depends on the current folder.
  std::filesystem::path folder_;
  std::filesystem::path real_folder_;
  std::mutex mutex_;
  std::map<std::filesystem::path, DataFile> files_;
  std::map<std::string, DataFile*> by_location_;
  /// How much more than `max_external_ratio` allows has been read, from all the files.
  std::uint64_t excess_ = 0;
};

}  // namespace kiln::onnx
