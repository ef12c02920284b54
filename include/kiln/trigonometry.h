/// \file
/// Circular and hyperbolic functions and their inverses, element by element.
///
/// Angles are in radians, and may be of any size. An argument outside a function's domain gives NaN. The errors are in
/// docs/accuracy.md.
#pragma once

#include "kiln/arithmetic.h"

namespace kiln {

template <int Rank, Kind K>
[[nodiscard]] auto sin(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::sin, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto cos(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::cos, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto tan(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::tan, detail::untyped(x)));
}

/// From -pi/2 to pi/2.
template <int Rank, Kind K>
[[nodiscard]] auto asin(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::asin, detail::untyped(x)));
}

/// From 0 to pi.
template <int Rank, Kind K>
[[nodiscard]] auto acos(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::acos, detail::untyped(x)));
}

/// From -pi/2 to pi/2.
template <int Rank, Kind K>
[[nodiscard]] auto atan(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::atan, detail::untyped(x)));
}

/// The angle of the point (x, y), from -pi to pi. Its gradient at the origin is zero.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto atan2(const A& y, const B& x) {
  return detail::float_arithmetic(detail::Op::atan2, y, x);
}

template <int Rank, Kind K>
[[nodiscard]] auto sinh(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::sinh, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto cosh(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::cosh, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto tanh(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::tanh, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto asinh(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::asinh, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto acosh(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::acosh, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto atanh(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::float_kind<K>()>(detail::unary(detail::Op::atanh, detail::untyped(x)));
}

}  // namespace kiln
