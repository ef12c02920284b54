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

template <class A, class B>
auto comparison(Op op, const A& a, const B& b) {
  [[maybe_unused]] constexpr Kind checked = tensor_kind<A, B>();
  return typed<broadcast_rank<A, B>(), Bool>(binary(op, a, b));
}

template <class A, class B>
auto bitwise(Op op, const A& a, const B& b) {
  return typed<broadcast_rank<A, B>(), bitwise_kind<common_kind<A, B>()>()>(binary(op, a, b));
}

template <class A, class B>
constexpr Kind shifted_kind() {
  static_assert(tensor_kind<A, B>() == Int, "kiln: << and >> need Int tensors; convert with .to<Int>()");
  return common_kind<A, B>();
}

template <class A, class B>
auto shift(Op op, const A& a, const B& count) {
  return typed<broadcast_rank<A, B>(), shifted_kind<A, B>()>(binary(op, a, count));
}

template <int Rank, Kind K, class B>
void shift_in_place(Op op, const Tensor<Rank, K>& x, const B& count) {
  static_assert(Rank == dynamic || OperandTraits<B>::rank <= Rank,
                "kiln: the value has more axes than the tensor that it is written to");
  [[maybe_unused]] constexpr Kind checked = shifted_kind<Tensor<Rank, K>, B>();
  update(op, x, count);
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

/// Shifts the bits of `Int` elements. A count that is negative, or at least the dtype's width, shifts all of them out.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator<<(const A& a, const B& count) {
  return detail::shift(detail::Op::shift_left, a, count);
}
template <int Rank, Kind K>
const Tensor<Rank, K>& operator<<=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& count) {
  detail::shift_in_place(detail::Op::shift_left, x, count);
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter): as every compound assignment does
}

/// As `<<`. A negative element is filled with ones, so it ends at -1.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto operator>>(const A& a, const B& count) {
  return detail::shift(detail::Op::shift_right, a, count);
}
template <int Rank, Kind K>
const Tensor<Rank, K>& operator>>=(const Tensor<Rank, K>& x, const detail::TensorOrNumber auto& count) {
  detail::shift_in_place(detail::Op::shift_right, x, count);
  return x;  // NOLINT(bugprone-return-const-ref-from-parameter): as every compound assignment does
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

/// Whether each element of `actual` is within `tolerance` of `expected`. Throws `ValueError` for a negative tolerance.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto is_close(const A& actual, const B& expected, const Tolerance& tolerance = {}) {
  [[maybe_unused]] constexpr Kind checked = detail::common_kind<A, B>();
  return detail::typed<detail::broadcast_rank<A, B>(), Bool>(detail::is_close("is_close", actual, expected, tolerance));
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
  constexpr int rank = detail::broadcast_rank<Tensor<Rank, detail::bool_kind<K>()>, A, B>();
  if constexpr (detail::Operands<A, B>) {
    return detail::typed<rank, detail::common_kind<A, B>()>(detail::where(condition, a, b));
  } else {
    return detail::typed<rank, detail::widest_kind<A, B>()>(detail::where(condition, a, b));
  }
}

}  // namespace kiln
