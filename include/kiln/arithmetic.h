/// \file
/// Element-wise arithmetic.
///
/// Either operand of a binary operation may be a number, which changes the result's dtype only if it is complex. Two
/// tensors broadcast as in NumPy (else `ShapeError`) and promote as in PyTorch (`TypeError` for integers with no common
/// dtype). Each operation rounds once, to its dtype, and integers wrap around. The errors of the
/// transcendental functions are in docs/accuracy.md.
#pragma once

#include <optional>
#include <type_traits>

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor rsqrt(const AnyTensor& x);
AnyTensor lerp(const AnyTensor& start, const AnyTensor& end, const Operand& weight);
AnyTensor clamp(const AnyTensor& x, const std::optional<Operand>& low, const std::optional<Operand>& high);

/// What `{}` gives as a bound of `clamp`. As it is no class, it suits `{}` better than a tensor does.
enum class NoBound : bool {};

template <class T>
concept Bound = TensorOrNumber<T> || OneOf<T, NoBound, std::nullopt_t>;

/// A bound's type for the rules of rank and kind, in which an absent one counts as the tensor `X` itself.
template <class T, class X>
using BoundOr = std::conditional_t<TensorOrNumber<T>, T, X>;

template <class T>
std::optional<Operand> optional_operand([[maybe_unused]] const T& bound) {
  if constexpr (TensorOrNumber<T>) {
    return Operand(bound);
  } else {
    return std::nullopt;
  }
}

}  // namespace detail

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator+(const A& a, const B& b) {
  return detail::binary<detail::Op::add>(a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator-(const A& a, const B& b) {
  return detail::binary<detail::Op::subtract>(a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator*(const A& a, const B& b) {
  return detail::binary<detail::Op::multiply>(a, b);
}

/// On `Int` it rounds down, and throws `ValueError` for a divisor of zero.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator/(const A& a, const B& b) {
  return detail::binary<detail::Op::divide>(a, b);
}

/// The remainder with the sign of the divisor, so that `(a / b) * b + a % b == a` on `Int`.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator%(const A& a, const B& b) {
  return detail::binary<detail::Op::remainder>(a, b);
}

/// The remainder with the sign of the dividend, as in C. On `Int` it throws `ValueError` for a divisor of zero.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto fmod(const A& a, const B& b) {
  return detail::binary<detail::Op::fmod>(a, b);
}

/// `a` to the power of `b`. On `Int`, a negative number as `b` throws `ValueError`; a negative element of a tensor
/// gives the power rounded towards zero, and 0 for a base of 0.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto pow(const A& a, const B& b) {
  return detail::binary<detail::Op::pow>(a, b);
}

/// `sqrt(a * a + b * b)` without overflow or underflow inside. Its gradient at the origin is zero.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto hypot(const A& a, const B& b) {
  return detail::binary<detail::Op::hypot>(a, b);
}

/// The larger of each pair, or NaN if either is.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto maximum(const A& a, const B& b) {
  return detail::binary<detail::Op::maximum>(a, b);
}

/// The smaller of each pair, or NaN if either is.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto minimum(const A& a, const B& b) {
  return detail::binary<detail::Op::minimum>(a, b);
}

/// `minimum(maximum(x, low), high)`. A bound is a number or a tensor, or is left out with `{}` or `std::nullopt`:
/// `clamp(x, 0, 6)`, `clamp(x, 0)`, `clamp(x, {}, 6)`. Where `x` equals a number bound its gradient is zero, and
/// where it equals a tensor bound the two share it.
template <int Rank, Kind K, detail::Bound Low = detail::NoBound, detail::Bound High = detail::NoBound>
[[nodiscard]] auto clamp(const Tensor<Rank, K>& x, const Low& low, const High& high = {}) {
  static_assert(detail::TensorOrNumber<Low> || detail::TensorOrNumber<High>, "kiln: clamp needs at least one bound");
  using X = Tensor<Rank, K>;
  using L = detail::BoundOr<Low, X>;
  using H = detail::BoundOr<High, X>;
  const AnyTensor& values = detail::numeric_operand("clamp", x);
  return detail::typed<detail::broadcast_rank<X, L, H>(),
                       detail::allowed_kind<detail::kinds::ordered, detail::common_kind<X, L>()>(),
                       detail::allowed_kind<detail::kinds::ordered, detail::common_kind<X, H>()>()>(
      detail::clamp(values, detail::optional_operand(low), detail::optional_operand(high)));
}

/// For three tensors of one type, which `std::clamp` would also take beside `using namespace std`.
template <int Rank, Kind K>
[[nodiscard]] auto clamp(const Tensor<Rank, K>& x, const Tensor<Rank, K>& low, const Tensor<Rank, K>& high) {
  return clamp<Rank, K, Tensor<Rank, K>>(x, low, high);
}

/// `start + weight * (end - start)`, exact at weights of 0 and 1. All three broadcast; `weight` may be a number.
template <detail::TensorHandle A, detail::TensorHandle B, detail::TensorOrNumber Weight>
[[nodiscard]] auto lerp(const A& start, const B& end, const Weight& weight) {
  constexpr Kind kind = detail::common_kind<A, Weight>() == Complex ? Complex : detail::common_kind<A, B>();
  const AnyTensor& from = detail::operand_in<detail::kinds::inexact>("lerp", start);
  return detail::typed<detail::broadcast_rank<A, B, Weight>(), kind, detail::common_kind<A, B>(),
                       detail::common_kind<A, Weight>()>(detail::lerp(from, detail::untyped(end), weight));
}

template <int Rank, Kind K>
[[nodiscard]] auto operator-(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::negate>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto abs(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::abs>(x);
}

/// -1, 0 or 1; 0 for NaN. Of a `Complex` tensor it is `z / abs(z)`, or 0.
template <int Rank, Kind K>
[[nodiscard]] auto sign(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::sign>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto square(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::square>(x);
}

/// `1 / x`.
template <int Rank, Kind K>
[[nodiscard]] auto reciprocal(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(
      detail::binary(detail::Op::divide, 1, detail::operand_in<detail::kinds::inexact>("reciprocal", x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto sqrt(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::sqrt>(x);
}

/// `1 / sqrt(x)`.
template <int Rank, Kind K>
[[nodiscard]] auto rsqrt(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::rsqrt(detail::operand_in<detail::kinds::inexact>("rsqrt", x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto exp(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::exp>(x);
}

/// `exp(x) - 1`, accurate near zero.
template <int Rank, Kind K>
[[nodiscard]] auto expm1(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::expm1>(x);
}

/// The natural logarithm.
template <int Rank, Kind K>
[[nodiscard]] auto log(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::log>(x);
}

/// `log(1 + x)`, accurate near zero.
template <int Rank, Kind K>
[[nodiscard]] auto log1p(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::log1p>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto log2(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::log2>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto log10(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::log10>(x);
}

/// The error function.
template <int Rank, Kind K>
[[nodiscard]] auto erf(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::erf>(x);
}

/// `1 - erf(x)`, accurate for large `x`.
template <int Rank, Kind K>
[[nodiscard]] auto erfc(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::erfc>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto floor(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::floor>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto ceil(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::ceil>(x);
}

/// To the nearest integer, halves to the even one.
template <int Rank, Kind K>
[[nodiscard]] auto round(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::round>(x);
}

/// Towards zero.
template <int Rank, Kind K>
[[nodiscard]] auto trunc(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::trunc>(x);
}

}  // namespace kiln
