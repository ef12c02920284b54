// Quantized tensors as plain tensors and a description in the metadata. docs/files.md specifies the layout.
#pragma once

#include <string>
#include <vector>

#include "io/common/entry.h"

namespace kiln::detail::io {

inline constexpr const char* quantization_key = "kiln.quantization";

struct PlainTensors {
  /// These tensors are only described, and cannot be made.
  std::vector<LazyTensor> tensors;
  /// The value for `quantization_key`. Empty if nothing is quantized.
  std::string description;
};

/// Replaces each quantized tensor by its parts.
PlainTensors split_quantized(const std::vector<LazyTensor>& tensors);

/// Returns the values of the tensors that `split_quantized` substitutes for `x`, in the same order. `x` must line up
/// with its scheme.
std::vector<AnyTensor> plain_parts(const AnyTensor& x);

/// Reverses `split_quantized` if the metadata has a description, and removes the description. Throws `FileError` if
/// that cannot be read at all. A fault in one tensor blocks only that tensor.
void join_quantized(const Source& source, Contents& contents);

}  // namespace kiln::detail::io
