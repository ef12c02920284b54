// The rules for the kinds and ranks of operands. Each is a `static_assert` for a typed tensor and costs nothing at run
// time. For an `AnyTensor` the same rule is checked when the operation is called.
//
// Some rules need no run-time half here, because the untyped core checks them on its way to the result's dtype and
// shape: that operands are of one kind, that a number suits a tensor, and that the ranks of several operands fit.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>

#include "kiln/detail/kind_set.h"
#include "kiln/detail/operand.h"

namespace kiln::detail {

constexpr bool may_be_in(KindSet allowed, Kind kind) { return kind == dynamic_kind || (allowed & kind_bit(kind)) != 0; }

constexpr bool may_be_between(int least, int most, int rank) {
  return rank == dynamic || (least <= rank && rank <= most);
}

/// Whether two static ranks can turn out to be equal.
constexpr bool ranks_agree(int a, int b) { return a == dynamic || b == dynamic || a == b; }

// These two pass a tensor with no value, since an optional operand such as a bias may have none.

/// Throws `TypeError` unless `x` is of an allowed kind. Without a `rule`, the message lists the allowed kinds.
void require_kind(const char* operation, const AnyTensor& x, KindSet allowed, const char* rule = nullptr);
/// Throws `ShapeError` unless `x` has from `least` to `most` axes.
void require_rank(const char* operation, const AnyTensor& x, int least, int most, const char* rule);

// These are macros because C++20 wants the message of a `static_assert` as a literal.

/// Refuses the tensor `x` unless its kind is in the set `kinds::allowed`.
#define KILN_REQUIRE_KIND(operation, x, allowed, rule)                      \
  if constexpr (detail::static_kind<decltype(x)> == detail::dynamic_kind) { \
    detail::require_kind(operation, x, detail::kinds::allowed, rule);       \
  }                                                                         \
  static_assert(detail::may_be_in(detail::kinds::allowed, detail::static_kind<decltype(x)>), "kiln: " rule)

/// Refuses the tensor `x` unless it has from `least` to `most` axes.
#define KILN_REQUIRE_RANK(operation, x, least, most, rule)                  \
  if constexpr (detail::static_kind<decltype(x)> == detail::dynamic_kind) { \
    detail::require_rank(operation, x, least, most, rule);                  \
  }                                                                         \
  static_assert(detail::may_be_between(least, most, detail::static_rank<decltype(x)>), "kiln: " rule)

// The functions below give a constant or have a deduced return type. That makes the compiler instantiate them at once,
// so that a broken rule is the first error that it reports.

/// `K`, which must be in the set `Allowed`.
template <KindSet Allowed, Kind K>
constexpr Kind allowed_kind() {
  constexpr bool fits = may_be_in(Allowed, K);
  constexpr bool is_real_only = K == Complex && (Allowed & kinds::floats) != 0;
  static_assert(fits || !is_real_only, "kiln: this operation needs real numbers; take abs(z), real(z) or imag(z)");
  static_assert(fits || is_real_only || (Allowed != kinds::floats && Allowed != kinds::inexact),
                "kiln: this operation needs a Float tensor; convert with .to<Float>()");
  static_assert(fits || Allowed != kinds::complexes,
                "kiln: this operation needs a Complex tensor; convert with .to<Complex>()");
  static_assert(fits || Allowed != kinds::integers, "kiln: << and >> need Int tensors; convert with .to<Int>()");
  static_assert(fits || Allowed != kinds::booleans,
                "kiln: this operation needs a Bool tensor; make one with a comparison, such as x != 0");
  static_assert(fits || is_real_only || (Allowed != kinds::numbers && Allowed != kinds::arithmetic),
                "kiln: arithmetic needs a Float or Int tensor; convert with .to<Int>() or .to<Float>()");
  static_assert(fits || Allowed != kinds::bits, "kiln: &, |, ^ and ~ need Int or Bool tensors");
  return K;
}

template <Kind K>
constexpr Kind float_kind() {
  return allowed_kind<kinds::floats, K>();
}

/// The kind of the absolute values of a kind.
template <Kind K>
inline constexpr Kind real_kind = K == Complex ? Float : K;

// Each function from here to `operand_with_axis` checks one operand, and returns its untyped handle.

template <KindSet Allowed, int Rank, Kind K>
auto& operand_in(const char* operation, const Tensor<Rank, K>& x) {
  if constexpr (allowed_kind<Allowed, K>() == dynamic_kind) require_kind(operation, x, Allowed);
  return untyped(x);
}

template <int Rank, Kind K>
auto& float_operand(const char* operation, const Tensor<Rank, K>& x) {
  return operand_in<kinds::floats>(operation, x);
}

template <int Rank, Kind K>
auto& numeric_operand(const char* operation, const Tensor<Rank, K>& x) {
  return operand_in<kinds::numbers>(operation, x);
}

template <int Rank, Kind K>
auto& bool_operand(const char* operation, const Tensor<Rank, K>& x) {
  return operand_in<kinds::booleans>(operation, x);
}

template <int Rank, Kind K>
auto& index_operand(const char* operation, const Tensor<Rank, K>& x) {
  KILN_REQUIRE_KIND(operation, x, integers, "indices must be an Int tensor");
  return untyped(x);
}

template <int Rank, Kind K>
auto& operand_with_axis(const char* operation, const Tensor<Rank, K>& x) {
  KILN_REQUIRE_RANK(operation, x, 1, max_rank,
                    "this operation works along an axis, and rank 0 has none; use unsqueeze(0)");
  return untyped(x);
}

/// Whether one kind is `Float` and the other `Complex`, which are the only two that mix.
constexpr bool mixes_as_complex(Kind a, Kind b) { return (a == Float && b == Complex) || (a == Complex && b == Float); }

/// The kind of the tensors among `A` and `B`, which must agree, except that `Float` beside `Complex` becomes that.
template <class A, class B>
constexpr Kind tensor_kind() {
  constexpr bool is_dynamic = static_kind<A> == dynamic_kind || static_kind<B> == dynamic_kind;
  constexpr bool mixes = mixes_as_complex(static_kind<A>, static_kind<B>);
  static_assert(is_dynamic || mixes || !TensorHandle<A> || !TensorHandle<B> || static_kind<A> == static_kind<B>,
                "kiln: the operands are of different kinds; convert one with .to<Float>() or .to<Int>()");
  if (is_dynamic) return dynamic_kind;
  if (mixes) return Complex;
  return TensorHandle<A> ? static_kind<A> : static_kind<B>;
}

/// As `tensor_kind`, where that kind must also be able to hold an operand that is a number.
template <class A, class B>
constexpr Kind common_kind() {
  constexpr Kind kind = tensor_kind<A, B>();
  if constexpr (!TensorHandle<A> || !TensorHandle<B>) {
    return kind_holding<kind, (TensorHandle<A> ? static_kind<B> : static_kind<A>)>();
  }
  return kind;
}

/// What adding or multiplying all the elements of a kind gives.
template <Kind K>
inline constexpr Kind total_kind = K == Bool ? Int : K;

template <class... Ts>
constexpr int broadcast_rank() {
  int result = 0;
  for (const int rank : {static_rank<Ts>...}) {
    if (rank == dynamic) return dynamic;
    if (rank > result) result = rank;
  }
  return result;
}

/// `Rank + Change`, or `dynamic` if `Rank` is.
template <int Rank, int Change>
constexpr int changed_rank() {
  static_assert(Rank == dynamic || Rank + Change >= 0, "kiln: the tensor has too few axes for this operation");
  static_assert(Rank + Change <= max_rank, "kiln: a tensor has at most 8 axes");
  return Rank == dynamic || Rank + Change < 0 ? dynamic : Rank + Change;
}

/// Throws `ShapeError` unless `x` can lose or gain `change` axes. It is the run-time half of `changed_rank`.
void require_rank_change(const char* operation, const AnyTensor& x, int change);

/// The untyped handle of `x`, whose rank the operation changes by `Change`.
template <int Change, int Rank, Kind K>
auto& operand_changing_rank(const char* operation, const Tensor<Rank, K>& x) {
  if constexpr (K == dynamic_kind) require_rank_change(operation, x, Change);
  return untyped(x);
}

/// The number of entries in a list of sizes or axes, if its type tells.
template <class List>
inline constexpr int static_length = dynamic;
template <class T, std::size_t N>
inline constexpr int static_length<std::array<T, N>> = static_cast<int>(N);
template <std::size_t N>
inline constexpr int static_length<Size[N]> = static_cast<int>(N);

/// The rank of a tensor with these sizes.
template <class Sizes>
constexpr int rank_of() {
  static_assert(std::convertible_to<const Sizes&, Shape>,
                "kiln: sizes go in braces, as in zeros({5}) or x.reshape({-1})");
  return static_length<Sizes>;
}

}  // namespace kiln::detail
