// Matrix products and convolutions of codes.
#pragma once

#include "onnx/graph/attributes.h"

namespace kiln::onnx {

/// Multiplies as `matmul` does. The operands are f32 or quantized, and hold differences of bytes. The exact sums are
/// given as i32, or are rounded once to f32. Tracked operands give an ordinary product in f32.
AnyTensor integer_matmul(const AnyTensor& a, const AnyTensor& b, DType dtype);

/// The same for a convolution of codes less their zero point. The weight has its input channels last.
AnyTensor integer_convolution(const Attributes& attributes, const AnyTensor& codes, const AnyTensor& zero_point,
                              const AnyTensor& weight, DType dtype);

/// The `compact_values_of_codes` in the windows of a convolution, as [batch, positions..., taps * channels].
AnyTensor windows_of_codes(const Attributes& attributes, AnyTensor codes, const AnyTensor& scale, AnyTensor zero_point,
                           const AnyTensor& weight);

}  // namespace kiln::onnx
