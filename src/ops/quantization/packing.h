// A quantized tensor as the plain tensors that it is made of.
#pragma once

#include <optional>

#include "core/tensor/view.h"

namespace kiln::detail {

/// The tensors have any layout. Their elements in row-major order are what a quantized tensor stores.
struct QuantizedParts {
  Scheme scheme;
  Shape shape;
  /// The codes, with the dtype and shape that `packed_form` gives.
  AnyTensor packed;
  /// One f32 scale for each group. It has no value for a format with blocks.
  AnyTensor scales = {};
  /// One i8 zero point for each group. It has no value for a symmetric format.
  AnyTensor zero_points = {};
};

struct PackedForm {
  DType dtype;
  Shape shape;
};

/// i8 of the same shape for 8-bit codes, a vector of u8 for 4-bit ones, and rows of u8 for rows of blocks. The scheme
/// divides `shape`.
PackedForm packed_form(const Scheme& scheme, const Shape& shape);

/// The codes that `integers` gives, as `packed_form` has them for a format without blocks.
AnyTensor packed_codes(const SchemeFormat& format, const AnyTensor& integers);

/// The quantized tensor that is made of these parts. It shares their memory where it can.
AnyTensor assembled(const QuantizedParts& parts);

/// The same over the very memory of `parts.packed`, which is whole, even if that is a mapped file.
AnyTensor assembled_in_place(const QuantizedParts& parts);

/// The parts of a quantized tensor, mostly as views, if it lines up with its scheme.
std::optional<QuantizedParts> parts_of(const AnyTensor& x);

/// An independent row-major tensor with the values of the quantized `x`: f32 if it does not line up with its scheme.
AnyTensor quantized_copy(const AnyTensor& x);

/// The result of `Backend::decode` for the quantized `x`, as a tensor of `dtype`.
AnyTensor decoded(const AnyTensor& x, DType dtype);

/// Whether each position is a byte that holds a code, so that programs can read the storage as i8.
inline bool stores_i8(const SchemeFormat& format) { return format.bits == 8 && !format.has_blocks(); }

}  // namespace kiln::detail
