// The compile-time rules for operands, and the untyped entry points that element-wise operations forward to.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>

#include "kiln/any_tensor.h"
#include "kiln/detail/op.h"

namespace kiln::detail {

/// A tensor or a number, for the length of one call.
struct Operand {
  Operand(const AnyTensor& x) : tensor(&x) {}
  template <int Rank, Kind K>
  Operand(const Tensor<Rank, K>& x) : tensor(&untyped(x)) {}
  Operand(const Scalar& value) : scalar(value) {}
  template <Number T>
  Operand(const T& value) : scalar(NumberTraits<T>::scalar(value)) {}

  const AnyTensor* tensor = nullptr;
  Scalar scalar;
};

AnyTensor unary(Op op, const AnyTensor& x);
AnyTensor binary(Op op, const Operand& a, const Operand& b);
/// Writes `op(x, value)` into `x`.
void update(Op op, const AnyTensor& x, const Operand& value);

template <class T>
struct OperandTraits {};

template <Number T>
struct OperandTraits<T> {
  static constexpr bool is_tensor = false;
  static constexpr int rank = 0;
  static constexpr Kind kind = NumberTraits<T>::kind;
};

template <int Rank, Kind K>
struct OperandTraits<Tensor<Rank, K>> {
  static constexpr bool is_tensor = true;
  static constexpr int rank = Rank;
  static constexpr Kind kind = K;
};

template <class T>
concept TensorOrNumber = requires { OperandTraits<T>::is_tensor; };

template <class T>
concept TypedTensor = OperandTraits<T>::is_tensor;

/// Two tensors, or a tensor and a number in either order.
template <class A, class B>
concept Operands = TensorOrNumber<A> && TensorOrNumber<B> && (TypedTensor<A> || TypedTensor<B>);

template <class... Ts>
constexpr int broadcast_rank() {
  int result = 0;
  for (const int rank : {OperandTraits<Ts>::rank...}) {
    if (rank == dynamic) return dynamic;
    if (rank > result) result = rank;
  }
  return result;
}

/// The kind of the tensors among `A` and `B`, which must agree.
template <class A, class B>
constexpr Kind tensor_kind() {
  static_assert(!TypedTensor<A> || !TypedTensor<B> || OperandTraits<A>::kind == OperandTraits<B>::kind,
                "kiln: the operands are of different kinds; convert one with .to<Float>() or .to<Int>()");
  return TypedTensor<A> ? OperandTraits<A>::kind : OperandTraits<B>::kind;
}

/// As `tensor_kind`, where that kind must also be able to hold a scalar operand.
template <class A, class B>
constexpr Kind common_kind() {
  constexpr Kind kind = tensor_kind<A, B>();
  static_assert(kind != Int || (TypedTensor<A> ? OperandTraits<B>::kind : OperandTraits<A>::kind) != Float ||
                    (TypedTensor<A> && TypedTensor<B>),
                "kiln: a floating scalar does not go with an Int tensor; convert the tensor with .to<Float>()");
  static_assert(kind != Bool || OperandTraits<A>::kind == OperandTraits<B>::kind || (TypedTensor<A> && TypedTensor<B>),
                "kiln: only true and false go with a Bool tensor; convert the tensor with .to<Int>() or .to<Float>()");
  return kind;
}

// Each of these returns its argument, so that a failed check is the first error in the expression that uses it.

template <Kind K>
constexpr Kind float_kind() {
  static_assert(K == Float, "kiln: this operation needs a Float tensor; convert with .to<Float>()");
  return K;
}

template <Kind K>
constexpr Kind numeric_kind() {
  static_assert(K != Bool, "kiln: arithmetic needs a Float or Int tensor; convert with .to<Int>() or .to<Float>()");
  return K;
}

template <Kind K>
constexpr Kind bitwise_kind() {
  static_assert(K != Float, "kiln: &, |, ^ and ~ need Int or Bool tensors");
  return K;
}

template <Kind K>
constexpr Kind bool_kind() {
  static_assert(K == Bool, "kiln: this operation needs a Bool tensor; make one with a comparison, such as x != 0");
  return K;
}

/// What adding or multiplying all the elements of a kind gives.
template <Kind K>
inline constexpr Kind total_kind = K == Float ? Float : Int;

/// Whether two static ranks can turn out to be equal.
constexpr bool ranks_agree(int a, int b) { return a == dynamic || b == dynamic || a == b; }

/// `Rank + Change`, or `dynamic` if `Rank` is.
template <int Rank, int Change>
constexpr int changed_rank() {
  static_assert(Rank == dynamic || Rank + Change >= 0, "kiln: the tensor has too few axes for this operation");
  static_assert(Rank + Change <= max_rank, "kiln: a tensor has at most 8 axes");
  return Rank == dynamic || Rank + Change < 0 ? dynamic : Rank + Change;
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
