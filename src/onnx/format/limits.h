// What an ONNX file may ask of its reader. Each limit is far above what real models need; docs/onnx.md lists them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "io/common/errors.h"

namespace kiln::onnx {

/// The latest operator set of the default domain whose definitions Kiln follows.
inline constexpr std::int64_t latest_opset = 29;

/// Graphs within graphs, functions that call functions, and types within types.
inline constexpr int max_nesting = 32;

/// The attributes of one node of a supported operator.
inline constexpr std::size_t max_attributes = 64;

/// Each limit on memory below is this much more than a multiple of what is stored.
inline constexpr std::uint64_t spare_bytes = 64 << 20;

/// The description of a model is all of it but the elements of its tensors. It may take this many times the size of the
/// file, up to a fixed size, both as it is stored and with each call of a function written out.
inline constexpr std::uint64_t max_description_ratio = 16;
inline constexpr std::uint64_t max_description_bytes = 1 << 30;

/// The sparse tensors once they are dense, over the size of their values.
inline constexpr std::uint64_t max_sparse_ratio = 256;

/// The tensors in one file of external data, over the size of that file. Tied weights may name the same bytes.
inline constexpr std::uint64_t max_external_ratio = 4;

/// Counts the memory of a model's description before it is allocated.
class DescriptionLimit {
 public:
  /// `subject` is how the error names what has grown too large.
  DescriptionLimit(std::string path, std::uint64_t file_size, const char* subject)
      : path_(std::move(path)),
        subject_(subject),
        limit_(std::min(spare_bytes + max_description_ratio * std::min(file_size, max_description_bytes),
                        max_description_bytes)) {}

  std::uint64_t used() const { return used_; }

  /// Throws `FileError` past the limit.
  void add(std::uint64_t bytes) {
    if (bytes > limit_ - used_) {
      detail::io::fail_load(path_, "{} would take over {} MiB of memory, which is the limit for a file of its size",
                            subject_, limit_ >> 20);
    }
    used_ += bytes;
  }

 private:
  std::string path_;
  const char* subject_;
  std::uint64_t limit_;
  std::uint64_t used_ = 0;
};

}  // namespace kiln::onnx
