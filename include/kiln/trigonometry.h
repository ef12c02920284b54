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
  return detail::unary<detail::Op::sin>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto cos(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::cos>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto tan(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::tan>(x);
}

/// From -pi/2 to pi/2.
template <int Rank, Kind K>
[[nodiscard]] auto asin(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::asin>(x);
}

/// From 0 to pi.
template <int Rank, Kind K>
[[nodiscard]] auto acos(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::acos>(x);
}

/// From -pi/2 to pi/2.
template <int Rank, Kind K>
[[nodiscard]] auto atan(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::atan>(x);
}

/// The angle of the point (x, y), from -pi to pi. Its gradient at the origin is zero.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto atan2(const A& y, const B& x) {
  return detail::binary<detail::Op::atan2>(y, x);
}

template <int Rank, Kind K>
[[nodiscard]] auto sinh(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::sinh>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto cosh(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::cosh>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto tanh(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::tanh>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto asinh(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::asinh>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto acosh(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::acosh>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto atanh(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::atanh>(x);
}

}  // namespace kiln
