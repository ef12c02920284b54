// Reading the tensors of an ONNX file, in each of the ways that they can be stored.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>

#include "io/common/source.h"
#include "onnx/format/external_data.h"
#include "onnx/format/fields.h"
#include "onnx/format/messages.h"

namespace kiln::onnx {

/// Checks the description of each tensor of one file, and leaves its elements where they are. Throws `FileError`.
class TensorReader {
 public:
  explicit TensorReader(const detail::io::Source& file);

  TensorProto dense(Message message);
  TensorProto sparse(Message message);

  /// Those of the external data of the tensors so far.
  const std::set<std::string>& locations() const { return locations_; }

 private:
  detail::io::Source file_;
  std::shared_ptr<ExternalData> external_;
  std::set<std::string> locations_;
  /// The dense size of the sparse tensors that are over `max_sparse_ratio`.
  std::uint64_t sparse_excess_ = 0;
};

}  // namespace kiln::onnx
