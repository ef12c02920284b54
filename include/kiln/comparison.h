/// \file
/// Element-wise comparison, logic and selection.
///
/// Either operand may be a number. A comparison of an `Int` tensor with a number is exact, whatever the number's
/// type and range; a `Float` tensor takes the number in its own dtype. Quantized operands compare as their
/// dequantized f32 values.
#pragma once

#include "kiln/creation.h"
#include "kiln/tensor.h"
#include "kiln/tolerance.h"

namespace kiln {

namespace detail {

AnyTensor where(const AnyTensor& condition, const Operand& a, const Operand& b);
AnyTensor is_inf(const AnyTensor& x);
AnyTensor is_finite(const AnyTensor& x);
AnyTensor is_close(const char* operation, const Operand& actual, const Operand& expected, const Tolerance& tolerance);
bool all_close(const Operand& actual, const Operand& expected, const Tolerance& tolerance);

template <Op Function, class A, class B>
auto comparison(const A& a, const B& b) {
  if constexpr (static_kind<A> == Complex || static_kind<B> == Complex) common_kind<A, B>();
  return typed<broadcast_rank<A, B>(), Bool, kind_taken_by<Function, tensor_kind<A, B>()>()>(binary(Function, a, b));
}

}  // namespace detail

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto equal(const A& a, const B& b) {
  return detail::comparison<detail::Op::equal>(a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator==(const A& a, const B& b) {
  return detail::comparison<detail::Op::equal>(a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto not_equal(const A& a, const B& b) {
  return detail::comparison<detail::Op::not_equal>(a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator!=(const A& a, const B& b) {
  return detail::comparison<detail::Op::not_equal>(a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto lower(const A& a, const B& b) {
  return detail::comparison<detail::Op::lower>(a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator<(const A& a, const B& b) {
  return detail::comparison<detail::Op::lower>(a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto lower_equal(const A& a, const B& b) {
  return detail::comparison<detail::Op::lower_equal>(a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator<=(const A& a, const B& b) {
  return detail::comparison<detail::Op::lower_equal>(a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto greater(const A& a, const B& b) {
  return detail::comparison<detail::Op::greater>(a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator>(const A& a, const B& b) {
  return detail::comparison<detail::Op::greater>(a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto greater_equal(const A& a, const B& b) {
  return detail::comparison<detail::Op::greater_equal>(a, b);
}
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator>=(const A& a, const B& b) {
  return detail::comparison<detail::Op::greater_equal>(a, b);
}

/// Logical on `Bool`, bit by bit on `Int`; likewise `|`, `^` and `~`.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator&(const A& a, const B& b) {
  return detail::binary<detail::Op::bit_and>(a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator|(const A& a, const B& b) {
  return detail::binary<detail::Op::bit_or>(a, b);
}

template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator^(const A& a, const B& b) {
  return detail::binary<detail::Op::bit_xor>(a, b);
}

template <int Rank, Kind K>
[[nodiscard]] auto operator~(const Tensor<Rank, K>& x) {
  return detail::unary<detail::Op::bit_not>(x);
}

template <int Rank, Kind K>
[[nodiscard]] auto operator!(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, K>(detail::unary(detail::Op::bit_not, detail::bool_operand("not", x)));
}

/// Shifts the bits of `Int` elements. A count that is negative, or at least the dtype's width, shifts all of them out.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator<<(const A& a, const B& count) {
  return detail::binary<detail::Op::shift_left>(a, count);
}

/// As `<<`. A negative element is filled with ones, so it ends at -1.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator>>(const A& a, const B& count) {
  return detail::binary<detail::Op::shift_right>(a, count);
}

template <int Rank, Kind K>
[[nodiscard]] auto is_nan(const Tensor<Rank, K>& x) {
  return not_equal(x, x);
}

template <int Rank, Kind K>
[[nodiscard]] auto is_inf(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, Bool, K>(detail::is_inf(detail::untyped(x)));
}

/// Neither infinite nor NaN.
template <int Rank, Kind K>
[[nodiscard]] auto is_finite(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, Bool, K>(detail::is_finite(detail::untyped(x)));
}

/// Whether each element of `actual` is within `tolerance` of `expected`. Throws `ValueError` for a negative tolerance.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto is_close(const A& actual, const B& expected, const Tolerance& tolerance = {}) {
  return detail::typed<detail::broadcast_rank<A, B>(), Bool, detail::common_kind<A, B>()>(
      detail::is_close("is_close", actual, expected, tolerance));
}

/// Whether `is_close` holds everywhere.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] bool all_close(const A& actual, const B& expected, const Tolerance& tolerance = {}) {
  [[maybe_unused]] constexpr Kind checked = detail::common_kind<A, B>();
  return detail::all_close(actual, expected, tolerance);
}

/// `a` where `condition` holds and `b` elsewhere; all three broadcast. Two numbers give their kind's default dtype.
template <int Rank, Kind K, detail::TensorOrNumber A, detail::TensorOrNumber B>
[[nodiscard]] auto where(const Tensor<Rank, K>& condition, const A& a, const B& b) {
  const AnyTensor& mask = detail::bool_operand("where", condition);
  constexpr int rank = detail::broadcast_rank<Tensor<Rank, K>, A, B>();
  if constexpr (detail::Number<A> && detail::Number<B>) {
    return detail::typed<rank, detail::widest_kind<A, B>(), K>(detail::where(mask, a, b));
  } else {
    return detail::typed<rank, detail::common_kind<A, B>(), K>(detail::where(mask, a, b));
  }
}

}  // namespace kiln
