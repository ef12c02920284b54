// The untyped vocabulary in which composed operations and gradient rules are written.
#pragma once

#include "core/tensor/view.h"
#include "kiln/autodiff.h"
#include "kiln/comparison.h"
#include "kiln/detail/operand.h"
#include "kiln/reduction.h"

namespace kiln::detail {

inline AnyTensor operator+(const Operand& a, const Operand& b) { return binary(Op::add, a, b); }
inline AnyTensor operator-(const Operand& a, const Operand& b) { return binary(Op::subtract, a, b); }
inline AnyTensor operator*(const Operand& a, const Operand& b) { return binary(Op::multiply, a, b); }
inline AnyTensor operator/(const Operand& a, const Operand& b) { return binary(Op::divide, a, b); }
inline AnyTensor operator%(const Operand& a, const Operand& b) { return binary(Op::remainder, a, b); }
inline AnyTensor operator&(const Operand& a, const Operand& b) { return binary(Op::bit_and, a, b); }
inline AnyTensor operator|(const Operand& a, const Operand& b) { return binary(Op::bit_or, a, b); }
inline AnyTensor operator==(const AnyTensor& a, const Operand& b) { return binary(Op::equal, a, b); }
inline AnyTensor operator!=(const AnyTensor& a, const Operand& b) { return binary(Op::not_equal, a, b); }
inline AnyTensor operator<(const AnyTensor& a, const Operand& b) { return binary(Op::lower, a, b); }
inline AnyTensor operator<=(const AnyTensor& a, const Operand& b) { return binary(Op::lower_equal, a, b); }
inline AnyTensor operator>(const AnyTensor& a, const Operand& b) { return binary(Op::greater, a, b); }
inline AnyTensor operator>=(const AnyTensor& a, const Operand& b) { return binary(Op::greater_equal, a, b); }
inline AnyTensor pow(const Operand& a, const Operand& b) { return binary(Op::pow, a, b); }
inline AnyTensor fmod(const Operand& a, const Operand& b) { return binary(Op::fmod, a, b); }
inline AnyTensor hypot(const Operand& a, const Operand& b) { return binary(Op::hypot, a, b); }
inline AnyTensor maximum(const Operand& a, const Operand& b) { return binary(Op::maximum, a, b); }
inline AnyTensor minimum(const Operand& a, const Operand& b) { return binary(Op::minimum, a, b); }

inline AnyTensor operator-(const AnyTensor& x) { return unary(Op::negate, x); }
inline AnyTensor abs(const AnyTensor& x) { return unary(Op::abs, x); }
inline AnyTensor sign(const AnyTensor& x) { return unary(Op::sign, x); }
inline AnyTensor square(const AnyTensor& x) { return unary(Op::square, x); }
inline AnyTensor sqrt(const AnyTensor& x) { return unary(Op::sqrt, x); }
inline AnyTensor exp(const AnyTensor& x) { return unary(Op::exp, x); }
inline AnyTensor log(const AnyTensor& x) { return unary(Op::log, x); }
inline AnyTensor expm1(const AnyTensor& x) { return unary(Op::expm1, x); }
inline AnyTensor log1p(const AnyTensor& x) { return unary(Op::log1p, x); }
inline AnyTensor erfc(const AnyTensor& x) { return unary(Op::erfc, x); }
inline AnyTensor sigmoid(const AnyTensor& x) { return unary(Op::sigmoid, x); }
inline AnyTensor sin(const AnyTensor& x) { return unary(Op::sin, x); }
inline AnyTensor cos(const AnyTensor& x) { return unary(Op::cos, x); }
inline AnyTensor sinh(const AnyTensor& x) { return unary(Op::sinh, x); }
inline AnyTensor cosh(const AnyTensor& x) { return unary(Op::cosh, x); }
inline AnyTensor relu(const AnyTensor& x) { return unary(Op::relu, x); }
inline AnyTensor floor(const AnyTensor& x) { return unary(Op::floor, x); }
inline AnyTensor round(const AnyTensor& x) { return unary(Op::round, x); }

inline AnyTensor zeros_like(const AnyTensor& x) { return full_like("zeros_like", x, false, {}); }

/// Over all axes.
inline AnyTensor reduce_all(ReduceOp reduction, const AnyTensor& x) { return reduce(reduction, x, nullptr, false); }
/// Over `axes`, which stay with size 1.
inline AnyTensor reduce_keeping(ReduceOp reduction, const AnyTensor& x, const Axes& axes) {
  return reduce(reduction, x, &axes, true);
}

/// `x` itself if it has that dtype, else converted. For operands; a result must be independent.
inline AnyTensor in_dtype(const AnyTensor& x, DType dtype) { return x.dtype() == dtype ? x : x.to(dtype); }

/// `x` itself, or its values if it is quantized.
inline AnyTensor plain(const AnyTensor& x) { return in_dtype(x, plain_dtype(x.dtype())); }

/// `x` in the dtype in which arithmetic on it is done, for a composition that should round only once.
inline AnyTensor widened(const AnyTensor& x) { return in_dtype(x, arithmetic_dtype(x.dtype())); }

/// `compute()`, with nothing recorded.
template <class Compute>
AnyTensor unrecorded(Compute compute) {
  const NoGrad untracked;
  return compute();
}

/// The only element of `x`.
Scalar scalar_of(const AnyTensor& x);

}  // namespace kiln::detail
