// A tensor among an operation's options.
#pragma once

#include <concepts>
#include <utility>

#include "kiln/tensor.h"

namespace kiln::detail {

/// A `Tensor<Rank, K>` that can also be set from an `AnyTensor`, which is then checked as `as` checks it.
template <int Rank, Kind K = Float>
struct TensorField : Tensor<Rank, K> {
  using Tensor<Rank, K>::Tensor;
  TensorField() = default;
  TensorField(Tensor<Rank, K> x) : Tensor<Rank, K>(std::move(x)) {}
  TensorField(const std::same_as<AnyTensor> auto& x)
      : Tensor<Rank, K>(x.has_value() ? x.template as<Rank, K>() : Tensor<Rank, K>()) {}
};

template <int Rank, Kind K>
struct OperandTraits<TensorField<Rank, K>> : OperandTraits<Tensor<Rank, K>> {};

}  // namespace kiln::detail
