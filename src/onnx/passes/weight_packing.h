// Makes one of Kiln's quantized tensors from the codes, scales and zero points in a file.
#pragma once

#include <cstdint>

#include "onnx/graph/value.h"
#include "onnx/operators/block_quantization.h"

namespace kiln::onnx {

/// The operands and attributes of DequantizeLinear. Without a scale, that is 1. Without a zero point, that is 0.
struct LinearWeight {
  Value codes;
  AnyTensor scale;
  AnyTensor zero_point;
  std::int64_t axis;
  std::int64_t block = 0;
};

// These give a tensor without a value if no scheme holds the weight exactly. They throw if it is malformed. The last
// axis is padded to whole blocks.

/// The weight with its axes in this `order`.
AnyTensor packed_weight(const LinearWeight& weight, const Axes& order);

/// The weight as [out, in]. Zero points that are floats are left out, as if they were the middle code.
AnyTensor packed_weight(const BlockedWeight& weight);

/// What such zero points add to the values of each block, as [out, blocks].
AnyTensor block_offsets(const BlockedWeight& weight);

}  // namespace kiln::onnx
