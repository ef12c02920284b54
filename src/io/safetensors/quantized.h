// Quantized tensors as plain tensors and a description in the metadata. docs/files.md specifies the layout.
#pragma once

#include <string>
#include <vector>

#include "io/common/entry.h"

namespace kiln::detail::io {

inline constexpr const char* quantization_key = "kiln.quantization";

struct PlainTensors {
  /// They are only described, and cannot be made.
  std::vector<LazyTensor> tensors;
  /// The value for `quantization_key`. Empty if nothing is quantized.
  std::string description;
};

/// Replaces each quantized tensor by its parts.
PlainTensors split_quantized(const std::vector<LazyTensor>& tensors);

/// The values of what `split_quantized` puts in the place of `x`, in the same order. `x` lines up with its scheme.
std::vector<AnyTensor> plain_parts(const AnyTensor& x);

/// The reverse, if the metadata has a description, which it takes out. Throws `FileError` if that cannot be read at
/// all. What is wrong with one tensor blocks only that one.
void join_quantized(const Source& source, Contents& contents);

}  // namespace kiln::detail::io
