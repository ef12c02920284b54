// The operands of an operation, which are tensors and numbers, and what their types say of their rank and kind.
#pragma once

#include <type_traits>

#include "kiln/any_tensor.h"

namespace kiln::detail {

/// A tensor or a number, for the length of one call.
struct Operand {
  template <int Rank, Kind K>
  Operand(const Tensor<Rank, K>& x) : tensor(&untyped(x)) {}
  Operand(const Scalar& value) : scalar(value) {}
  template <Number T>
  Operand(const T& value) : scalar(NumberTraits<T>::scalar(value)) {}

  const AnyTensor* tensor = nullptr;
  Scalar scalar;
};

template <bool IsTensor, int Rank, Kind K>
struct OperandType {
  static constexpr bool is_tensor = IsTensor;
  static constexpr int rank = Rank;
  static constexpr Kind kind = K;
};

template <class T>
struct OperandTraits {};
template <int Rank, Kind K>
struct OperandTraits<Tensor<Rank, K>> : OperandType<true, Rank, K> {};
template <Number T>
struct OperandTraits<T> : OperandType<false, 0, NumberTraits<T>::kind> {};
// The inside of the library also gives these two to the public operators.
template <OneOf<Scalar, Operand> T>
struct OperandTraits<T> : OperandType<false, dynamic, dynamic_kind> {};

template <class T>
inline constexpr int static_rank = OperandTraits<std::remove_cvref_t<T>>::rank;
template <class T>
inline constexpr Kind static_kind = OperandTraits<std::remove_cvref_t<T>>::kind;

template <class T>
concept TensorOrNumber = requires { OperandTraits<T>::is_tensor; };

/// A `Tensor` of any rank and kind, or an `AnyTensor`.
template <class T>
concept TensorHandle = OperandTraits<T>::is_tensor;

/// Two tensors, or a tensor and a number in either order.
template <class A, class B>
concept Operands = TensorOrNumber<A> && TensorOrNumber<B> && (TensorHandle<A> || TensorHandle<B>);

}  // namespace kiln::detail
