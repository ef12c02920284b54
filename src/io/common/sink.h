// The file that a format's writer fills, and the tensors that it is given.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/common/medium.h"
#include "kiln/any_tensor.h"
#include "kiln/files.h"
#include "platform/atomic_file.h"

namespace kiln::detail::io {

/// A writer is given at most `max_tensors` tensors under distinct names, which may be any bytes. It makes each tensor
/// once and in order, and the tensor is then as it was described. Quantized tensors line up with their schemes.
using LazyTensors = std::vector<LazyTensor>;

/// The bytes of a tensor's elements. For a quantized tensor they are its packed codes, without separate parameters.
std::int64_t bytes_to_save(const LazyTensor& tensor);

/// An `AtomicFile` that also takes tensors, and whose every `FileError` names the path.
class Sink {
 public:
  explicit Sink(std::string path);

  /// The path as the caller gave it, for messages.
  const std::string& path() const { return path_; }

  void write(Bytes bytes);
  void write(std::string_view text) { write(bytes_of(text)); }
  /// Writes the elements in row-major order, a piece at a time.
  void write_elements(const AnyTensor& x);
  void write_zeros(std::uint64_t count);

  std::uint64_t position() const;
  /// Takes the arguments of `std::fseek`.
  void seek(std::int64_t offset, int whence);

  /// Replaces the file at the path. `save` calls this, not a format's writer.
  void commit();

 private:
  std::string path_;
  AtomicFile file_;
};

}  // namespace kiln::detail::io
