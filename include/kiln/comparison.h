/// \file
/// Element-wise comparison, logic and selection.
///
/// Either operand may be a number. A comparison of an `Int` tensor with a number is exact, whatever the number's
/// type and range; a `Float` tensor takes the number in its own dtype. Quantized operands compare as their
/// dequantized f32 values.
#pragma once

#include "kiln/creation.h"
#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor where(const AnyTensor& condition, const Operand& a, const Operand& b);
AnyTensor is_inf(const AnyTensor& x);
AnyTensor is_finite(const AnyTensor& x);

template <class A, class B>
auto comparison(Op op, const A& a, const B& b) {
  [[maybe_unused]] constexpr Kind checked = tensor_kind<A, B>();
  return typed<broadcast_rank<A, B>(), Bool>(binary(op, a, b));
}

template <class A, class B>
auto bitwise(Op op, const A& a, const B& b) {
  return typed<broadcast_rank<A, B>(), bitwise_kind<common_kind<A, B>()>()>(binary(op, a, b));
}

}  // namespace detail

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto equal(const A& a, const B& b) {
  return detail::comparison(detail::Op::equal, a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator==(const A& a, const B& b) {
  return detail::comparison(detail::Op::equal, a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto not_equal(const A& a, const B& b) {
  return detail::comparison(detail::Op::not_equal, a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator!=(const A& a, const B& b) {
  return detail::comparison(detail::Op::not_equal, a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto lower(const A& a, const B& b) {
  return detail::comparison(detail::Op::lower, a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator<(const A& a, const B& b) {
  return detail::comparison(detail::Op::lower, a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto lower_equal(const A& a, const B& b) {
  return detail::comparison(detail::Op::lower_equal, a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator<=(const A& a, const B& b) {
  return detail::comparison(detail::Op::lower_equal, a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto greater(const A& a, const B& b) {
  return detail::comparison(detail::Op::greater, a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator>(const A& a, const B& b) {
  return detail::comparison(detail::Op::greater, a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto greater_equal(const A& a, const B& b) {
  return detail::comparison(detail::Op::greater_equal, a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator>=(const A& a, const B& b) {
  return detail::comparison(detail::Op::greater_equal, a, b);
}

/// Logical on `Bool`, bit by bit on `Int`; likewise `|`, `^` and `~`.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator&(const A& a, const B& b) {
  return detail::bitwise(detail::Op::bit_and, a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator|(const A& a, const B& b) {
  return detail::bitwise(detail::Op::bit_or, a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator^(const A& a, const B& b) {
  return detail::bitwise(detail::Op::bit_xor, a, b);
}

template <int Rank, Kind K>
[[nodiscard]] auto operator~(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::bitwise_kind<K>()>(detail::unary(detail::Op::bit_not, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] auto operator!(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, detail::bool_kind<K>()>(detail::unary(detail::Op::bit_not, detail::untyped(x)));
}

template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, Bool> is_nan(const Tensor<Rank, K>& x) {
  return not_equal(x, x);
}

template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, Bool> is_inf(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, Bool>(detail::is_inf(x));
}

/// Neither infinite nor NaN.
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, Bool> is_finite(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, Bool>(detail::is_finite(x));
}

/// `a` where `condition` holds and `b` elsewhere; all three broadcast. Two numbers give their kind's default dtype.
template <int Rank, Kind K, detail::TensorOrNumber A, detail::TensorOrNumber B>
[[nodiscard]] auto where(const Tensor<Rank, K>& condition, const A& a, const B& b) {
  constexpr int rank = detail::broadcast_rank<Tensor<Rank, detail::bool_kind<K>()>, A, B>();
  if constexpr (detail::Operands<A, B>) {
    return detail::typed<rank, detail::common_kind<A, B>()>(detail::where(condition, a, b));
  } else {
    return detail::typed<rank, detail::widest_kind<A, B>()>(detail::where(condition, a, b));
  }
}

}  // namespace kiln
