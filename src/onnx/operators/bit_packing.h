// Codes that share bytes.
#pragma once

#include "onnx/graph/attributes.h"

namespace kiln::onnx {

/// Splits each u8 along the last axis into codes of 1, 2, 4 or 8 bits, the lowest first.
AnyTensor unpacked_bytes(const AnyTensor& bytes, std::int64_t bits);

/// The values that DequantizePacked gives for `bytes`. They are quantized if Kiln has the format, and else f32.
AnyTensor values_of_gguf_blocks(const Attributes& attributes, const AnyTensor& bytes);

}  // namespace kiln::onnx
