// A tensor among an operation's options.
#pragma once

#include <concepts>
#include <utility>

#include "kiln/tensor.h"

namespace kiln::detail {

// This namespace holds no function, so that a call with a field does not find the untyped operations of `detail`
// beside the public ones.
namespace fields {

/// A `Tensor<Rank, K>` that can also be set from an `AnyTensor`. If that has another rank or kind, the error's message
/// begins with `Name`.
template <const char* Name, int Rank, Kind K = Float>
struct TensorField : Tensor<Rank, K> {
  using Tensor<Rank, K>::Tensor;
  TensorField() = default;
  TensorField(Tensor<Rank, K> x) : Tensor<Rank, K>(std::move(x)) {}
  TensorField(const std::same_as<AnyTensor> auto& x) : Tensor<Rank, K>(typed<Rank, K>(AnyTensor(x))) {
    require_kind(Name, x, kind_bit(K));
    if constexpr (Rank != dynamic) require_rank(Name, x, Rank, Rank, "the tensor has the wrong number of axes");
  }
};

}  // namespace fields

using fields::TensorField;

template <const char* Name, int Rank, Kind K>
struct OperandTraits<TensorField<Name, Rank, K>> : OperandTraits<Tensor<Rank, K>> {};

}  // namespace kiln::detail
