/// \file
/// Element-wise arithmetic.
///
/// Either operand of a binary operation may be a number, which never changes the result's dtype. Two tensors
/// broadcast as in NumPy (else `ShapeError`) and promote as in PyTorch (`TypeError` for integers with no common
/// dtype). Each operation rounds once, to its dtype, and integers wrap around.
#pragma once

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

template <class A, class B>
auto arithmetic(Op op, const A& a, const B& b) {
  return typed<broadcast_rank<A, B>(), numeric_kind<common_kind<A, B>()>()>(binary(op, a, b));
}

template <class A, class B>
auto float_arithmetic(Op op, const A& a, const B& b) {
  return typed<broadcast_rank<A, B>(), float_kind<common_kind<A, B>()>()>(binary(op, a, b));
}

}  // namespace detail

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator+(const A& a, const B& b) {
  return detail::arithmetic(detail::Op::add, a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator-(const A& a, const B& b) {
  return detail::arithmetic(detail::Op::subtract, a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator*(const A& a, const B& b) {
  return detail::arithmetic(detail::Op::multiply, a, b);
}

/// On `Int` it rounds down, and throws `ValueError` for a divisor of zero.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator/(const A& a, const B& b) {
  return detail::arithmetic(detail::Op::divide, a, b);
}

/// The remainder with the sign of the divisor, so that `(a / b) * b + a % b == a` on `Int`.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator%(const A& a, const B& b) {
  return detail::arithmetic(detail::Op::remainder, a, b);
}

/// `a` to the power of `b`.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto pow(const A& a, const B& b) {
  return detail::float_arithmetic(detail::Op::pow, a, b);
}

/// The larger of each pair, or NaN if either is.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto maximum(const A& a, const B& b) {
  return detail::arithmetic(detail::Op::maximum, a, b);
}

/// The smaller of each pair, or NaN if either is.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto minimum(const A& a, const B& b) {
  return detail::arithmetic(detail::Op::minimum, a, b);
}

template <int Rank, Kind K>
[[nodiscard]] auto operator-(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::numeric_kind<K>()>(detail::unary(detail::Op::negate, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto abs(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::numeric_kind<K>()>(detail::unary(detail::Op::abs, detail::untyped(x)));
}

/// -1, 0 or 1; 0 for NaN.
template <int Rank, Kind K>
[[nodiscard]] auto sign(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::numeric_kind<K>()>(detail::unary(detail::Op::sign, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto square(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::numeric_kind<K>()>(detail::unary(detail::Op::square, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto sqrt(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::sqrt, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto exp(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::exp, detail::untyped(x)));
}

/// The natural logarithm.
template <int Rank, Kind K>
[[nodiscard]] auto log(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::log, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto tanh(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::tanh, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto floor(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::numeric_kind<K>()>(detail::unary(detail::Op::floor, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto ceil(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::numeric_kind<K>()>(detail::unary(detail::Op::ceil, detail::untyped(x)));
}

/// To the nearest integer, halves to the even one.
template <int Rank, Kind K>
[[nodiscard]] auto round(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::numeric_kind<K>()>(detail::unary(detail::Op::round, detail::untyped(x)));
}

/// Towards zero.
template <int Rank, Kind K>
[[nodiscard]] auto trunc(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::numeric_kind<K>()>(detail::unary(detail::Op::trunc, detail::untyped(x)));
}

}  // namespace kiln
