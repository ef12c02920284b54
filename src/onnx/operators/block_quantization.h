// The weight of MatMulNBits.
#pragma once

#include "onnx/graph/attributes.h"

namespace kiln::onnx {

/// The inputs of MatMulNBits, each as [out, blocks, ...]. Throws `ShapeError` if they do not suit its attributes.
struct BlockedWeight {
  /// The zero points may have no value.
  BlockedWeight(const Attributes& attributes, const AnyTensor& given_bytes, const AnyTensor& given_scales,
                const AnyTensor& given_zero_points);

  std::int64_t bits;
  std::int64_t block;
  std::int64_t depth;
  AnyTensor bytes;
  AnyTensor scales;
  /// They are u8, or floats that need not be integers.
  AnyTensor zero_points;
};

}  // namespace kiln::onnx
