// Attention that an exporter wrote as a product, a softmax and another product.
#pragma once

#include "onnx/runtime/call.h"

namespace kiln::onnx {

/// The result of a node "kiln.Attention". It has no value if `attention` would not give what the original nodes do.
/// One difference remains: an infinity or a NaN in a key or a value may have no effect on the queries that the mask
/// hides it from.
AnyTensor matched_attention(const Call& c);

}  // namespace kiln::onnx
