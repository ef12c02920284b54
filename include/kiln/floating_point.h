/// \file
/// Element-wise functions that depend on how floats are represented: their bits, signs, spacing, rounding and range.
///
/// Operands broadcast and promote as in arithmetic.h, and either of two may be a number.
#pragma once

#include <optional>

#include "kiln/detail/named_only.h"
#include "kiln/tensor.h"

namespace kiln {

/// What `nan_to_num` puts in the place of each value that is not finite.
struct NanToNumOptions {
  detail::NamedOnly named = {};
  double nan = 0;
  /// By default these two are the ends of the dtype's finite range.
  std::optional<double> posinf = {};
  std::optional<double> neginf = {};
};

namespace detail {

/// `dtype` must be of `kind`, unless that is `dynamic_kind`.
AnyTensor reinterpreted(const AnyTensor& x, Kind kind, DType dtype);
AnyTensor sign_bits(const AnyTensor& x);
AnyTensor with_sign_of(const Operand& magnitude, const Operand& sign);
AnyTensor next_float(const Operand& from, const Operand& towards);
AnyTensor logaddexp(const Operand& a, const Operand& b);
AnyTensor floor_divide(const Operand& a, const Operand& b);
AnyTensor nan_to_num(const AnyTensor& x, const NanToNumOptions& options);

/// `result` with the type of an element-wise function of `A` and `B`, whose kind must be in `Allowed`.
template <KindSet Allowed, class A, class B>
auto typed_for_operands(AnyTensor&& result) {
  return typed<broadcast_rank<A, B>(), allowed_kind<Allowed, common_kind<A, B>()>()>(std::move(result));
}

}  // namespace detail

/// An untracked copy whose elements have the same bits, read as `dtype`. As with `to`, another kind must be named:
/// `bit_cast<Int>(x, DType::u32)`. Throws `TypeError` unless the two dtypes are `Float` or `Int`, and of one size.
template <Kind NewKind, int Rank, Kind K>
[[nodiscard]] auto bit_cast(const Tensor<Rank, K>& x, DType dtype) {
  return detail::typed<Rank, detail::allowed_kind<detail::kinds::numbers, NewKind>(), K>(
      detail::reinterpreted(detail::numeric_operand("bit_cast", x), NewKind, dtype));
}
template <int Rank, Kind K>
[[nodiscard]] Tensor<Rank, K> bit_cast(const Tensor<Rank, K>& x, DType dtype) {
  return detail::typed<Rank, K>(detail::reinterpreted(detail::numeric_operand("bit_cast", x), K, dtype));
}

/// Whether the sign bit is set. Unlike `x < 0`, that includes -0.0 and a negative NaN.
template <int Rank, Kind K>
[[nodiscard]] auto signbit(const Tensor<Rank, K>& x) {
  return detail::typed<Rank, Bool, K>(detail::sign_bits(detail::numeric_operand("signbit", x)));
}

/// `abs(magnitude)` with the sign bit of `sign`.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto copysign(const A& magnitude, const B& sign) {
  return detail::typed_for_operands<detail::kinds::floats, A, B>(detail::with_sign_of(magnitude, sign));
}

/// The number next to `from` in the direction of `towards`, among those of the result's dtype, or `towards` if the two
/// are equal. The gradient goes to `from` where they differ.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto nextafter(const A& from, const B& towards) {
  return detail::typed_for_operands<detail::kinds::floats, A, B>(detail::next_float(from, towards));
}

/// `log(exp(a) + exp(b))` without overflow. Two positive infinities share the gradient, and two negative ones get none,
/// as in `logsumexp`.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto logaddexp(const A& a, const B& b) {
  return detail::typed_for_operands<detail::kinds::floats, A, B>(detail::logaddexp(a, b));
}

/// Python's `a // b`, the quotient that goes with `a % b`. It is the floor of the exact quotient and not of the rounded
/// one, so 1 by 0.1 gives 9. On `Int` it is `a / b`.
template <class A, class B>
  requires detail::Operands<A, B>
[[nodiscard]] auto floor_divide(const A& a, const B& b) {
  return detail::typed_for_operands<detail::kinds::numbers, A, B>(detail::floor_divide(a, b));
}

/// `x` with numbers in the place of NaN and the infinities, which get no gradient. `Complex` is taken part by part.
template <int Rank, Kind K>
[[nodiscard]] auto nan_to_num(const Tensor<Rank, K>& x, const NanToNumOptions& options = {}) {
  return detail::typed<Rank, K>(
      detail::nan_to_num(detail::operand_in<detail::kinds::inexact>("nan_to_num", x), options));
}

}  // namespace kiln
