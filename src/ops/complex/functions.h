// The values of the element-wise functions of a complex argument, from its parts. They are composed of real operations,
// and so fuse and run on any device. Their steps must not be recorded: arithmetic.cpp has the gradients.
#pragma once

#include "kiln/any_tensor.h"
#include "kiln/detail/op.h"

namespace kiln::detail {

/// Two real tensors of one dtype, f32 or f64, whose shapes broadcast.
struct ComplexParts {
  AnyTensor re;
  AnyTensor im;
};

/// `op` is a unary operation with a complex result, other than `sign`.
ComplexParts complex_function(Op op, const ComplexParts& z);

/// `a / b`, which overflows or underflows only if the quotient does.
ComplexParts complex_quotient(const ComplexParts& a, const ComplexParts& b);

/// An even power of two for each element, which brings the larger part away from overflow and from the subnormal
/// numbers. It is 1 for most values.
AnyTensor scale_into_range(const ComplexParts& z);

/// `x` with the largest finite values in place of its infinities.
AnyTensor held_finite(const AnyTensor& x);

}  // namespace kiln::detail
