// From the bytes that a file has for a tensor to the tensor.
#pragma once

#include <cstdint>
#include <span>

#include "core/memory/memory.h"
#include "kiln/tensor.h"
#include "onnx/format/element_type.h"

namespace kiln::onnx {

/// A tensor of the type's holding dtype, which takes over `stored` if that needs no widening. The elements are `stride`
/// bits apart there, and those of less than a byte fill each byte from its lowest bit.
AnyTensor decoded_tensor(detail::Memory stored, int stride, ElementType type, const Shape& shape);

/// A tensor of zeros, with `values` at the row-major `positions`, which are all within it. `values` is a result of
/// `decoded_tensor`.
AnyTensor scattered_tensor(const AnyTensor& values, std::span<const std::int64_t> positions, const Shape& shape);

}  // namespace kiln::onnx
