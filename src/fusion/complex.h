// Complex tensors in terms of real ones, which are all that programs and back ends know.
//
// In memory the parts of an element are neighbours, as in std::complex. A result that is still pending is a pair of
// real tensors instead, and an operation that reads it takes that pair. So a chain of complex operations fuses as real
// arithmetic does, and is interleaved only when its memory is needed.
#pragma once

#include <span>

#include "fusion/fusion.h"

namespace kiln::detail::fusion {

/// Throws `TypeError` for a complex tensor or number.
inline void check_real(const Operand& operand) {
  const DType dtype = operand.tensor != nullptr ? view_of(*operand.tensor).dtype : operand.scalar.dtype();
  if (is_complex(dtype)) [[unlikely]] {
    throw_not_real(dtype);
  }
}

/// A view of the storage of the complex `z`: of its real parts if `which` is 0, and its imaginary parts if that is 1.
AnyTensor part_view(const AnyTensor& z, int which);

/// The same values as an operand of one call, which must not write to them or keep them.
AnyTensor part(const AnyTensor& z, int which);

/// A complex tensor from two of one shape and device, which are both f32 or both f64.
AnyTensor interleaved(const AnyTensor& real, const AnyTensor& imaginary);

/// The pairs of `x`, which is f32 or f64 and has a last axis of size 2, as an independent complex tensor.
AnyTensor pairs_as_complex(const AnyTensor& x);
/// The reverse, for a `z` that has room for another axis.
AnyTensor complex_as_pairs(const AnyTensor& z);

/// `elementwise` for a cast or a `where` whose result is complex.
AnyTensor elementwise_by_parts(const Signature& signature, std::span<const Operand> operands);

/// `store` to a complex array.
void store_by_parts(const AnyTensor& source, const Array& out);

}  // namespace kiln::detail::fusion
