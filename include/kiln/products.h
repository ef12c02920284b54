/// \file
/// Matrix products. Element-wise operations on a product run on each part of it while that is still in cache.
#pragma once

#include "kiln/tensor.h"

namespace kiln {

namespace detail {

AnyTensor matmul(const AnyTensor& a, const AnyTensor& b);
AnyTensor linear(const AnyTensor& x, const AnyTensor& weight, const AnyTensor* bias);

constexpr int matmul_rank(int a, int b) {
  if (a < 1 || b < 1) return dynamic;
  if (a == 1 || b == 1) return a + b - 2;
  return a > b ? a : b;
}

template <int Rank, Kind K, int WeightRank, Kind WeightKind>
auto typed_linear(const Tensor<Rank, K>& x, const Tensor<WeightRank, WeightKind>& weight, const AnyTensor* bias) {
  static_assert(Rank != 0, "kiln: linear needs an input with at least one axis");
  static_assert(WeightRank == 2 || WeightRank == dynamic, "kiln: linear needs a weight of shape [out, in]");
  return typed<Rank, float_kind<tensor_kind<Tensor<Rank, K>, Tensor<WeightRank, WeightKind>>()>()>(
      linear(x, weight, bias));
}

}  // namespace detail

/// [..., m, k] x [..., k, n] gives [..., m, n]; the leading axes broadcast. A vector counts as a row on the left and
/// as a column on the right, and that axis is dropped from the result. Throws `ShapeError` if the sizes do not fit.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto matmul(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b) {
  static_assert(RankA != 0 && RankB != 0, "kiln: matmul needs tensors with at least one axis; scale with *");
  constexpr Kind kind = detail::float_kind<detail::tensor_kind<Tensor<RankA, KindA>, Tensor<RankB, KindB>>()>();
  return detail::typed<detail::matmul_rank(RankA, RankB), kind>(detail::matmul(a, b));
}

/// `matmul(x, weight.transpose())`: [..., in] and [out, in] give [..., out].
template <int Rank, Kind K, int WeightRank, Kind WeightKind>
[[nodiscard]] auto linear(const Tensor<Rank, K>& x, const Tensor<WeightRank, WeightKind>& weight) {
  return detail::typed_linear(x, weight, nullptr);
}

/// The same plus `bias`, of shape [out].
template <int Rank, Kind K, int WeightRank, Kind WeightKind, int BiasRank, Kind BiasKind>
[[nodiscard]] auto linear(const Tensor<Rank, K>& x, const Tensor<WeightRank, WeightKind>& weight,
                          const Tensor<BiasRank, BiasKind>& bias) {
  static_assert((BiasRank == 1 || BiasRank == dynamic) && BiasKind == Float,
                "kiln: linear needs a Float bias of shape [out]");
  return detail::typed_linear(x, weight, &detail::untyped(bias));
}

}  // namespace kiln
