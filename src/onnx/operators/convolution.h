// The convolution of a node, which the quantized operators share with Conv.
#pragma once

#include "onnx/graph/attributes.h"

namespace kiln::onnx {

/// Convolves floats as Conv does with these attributes. The bias may have no value.
AnyTensor convolve(const Attributes& attributes, const AnyTensor& x, const AnyTensor& weight, const AnyTensor& bias);

}  // namespace kiln::onnx
