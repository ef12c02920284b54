/// \file
/// Products of matrices and vectors. Element-wise operations on a matrix product run on each part of it while that is
/// still in cache. `Int` products are exact, and wrap in the operands' dtype. No product conjugates a `Complex`
/// operand: the inner product of complex vectors is `dot(conj(a), b)`.
#pragma once

#include <cstdint>

#include "kiln/detail/named_only.h"
#include "kiln/tensor.h"

namespace kiln {

/// The optional settings of `cosine_similarity`.
struct CosineOptions {
  detail::NamedOnly named = {};
  /// A smaller norm counts as this.
  double epsilon = 1e-8;
};

/// A product of a plain matrix or vector with a quantized one may round the plain one to int8, in groups of 32 along
/// the inner axis, and multiply integers. While one of these lives, the calls of this thread multiply floats instead,
/// which is slower and adds no error to that of the weights.
class FloatActivations {
 public:
  [[nodiscard]] FloatActivations();
  ~FloatActivations();
  FloatActivations(const FloatActivations&) = delete;
  FloatActivations& operator=(const FloatActivations&) = delete;

 private:
  bool were_rounded_;
};

namespace detail {

AnyTensor matmul(const AnyTensor& a, const AnyTensor& b);
AnyTensor linear(const AnyTensor& x, const AnyTensor& weight, const AnyTensor* bias);
AnyTensor dot(const AnyTensor& a, const AnyTensor& b);
AnyTensor outer(const AnyTensor& a, const AnyTensor& b);
AnyTensor cross(const AnyTensor& a, const AnyTensor& b, std::int64_t axis);
AnyTensor trace(const AnyTensor& x);
AnyTensor cosine_similarity(const AnyTensor& a, const AnyTensor& b, std::int64_t axis, const CosineOptions& options);

/// The kind of a product of two tensors, which are of one kind, or `Float` and `Complex`.
template <Kind A, Kind B>
constexpr Kind product_kind() {
  return tensor_kind<Tensor<0, A>, Tensor<0, B>>();
}

template <int Rank, Kind K>
auto& product_operand(const char* operation, const Tensor<Rank, K>& x) {
  return operand_in<kinds::arithmetic>(operation, x);
}

constexpr int matmul_rank(int a, int b) {
  if (a < 1 || b < 1) return dynamic;
  if (a == 1 || b == 1) return a + b - 2;
  return a > b ? a : b;
}

template <Kind BiasKind, int Rank, Kind K, int WeightRank, Kind WeightKind>
auto typed_linear(const Tensor<Rank, K>& x, const Tensor<WeightRank, WeightKind>& weight, const AnyTensor* bias) {
  KILN_REQUIRE_RANK("linear", x, 1, max_rank, "linear needs an input with at least one axis");
  KILN_REQUIRE_RANK("linear", weight, 2, 2, "linear needs a weight of shape [out, in]");
  return typed<Rank, product_kind<K, WeightKind>(), BiasKind>(
      linear(product_operand("linear", x), untyped(weight), bias));
}

}  // namespace detail

/// [..., m, k] x [..., k, n] gives [..., m, n]; the leading axes broadcast. A vector counts as a row on the left and
/// as a column on the right, and that axis is dropped from the result. Throws `ShapeError` if the sizes do not fit.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto matmul(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b) {
  static_assert(RankA != 0 && RankB != 0, "kiln: matmul needs tensors with at least one axis; scale with *");
  constexpr Kind kind = detail::product_kind<KindA, KindB>();
  return detail::typed<detail::matmul_rank(RankA, RankB), kind>(
      detail::matmul(detail::product_operand("matmul", a), detail::untyped(b)));
}

/// `matmul(x, weight.transpose())`: [..., in] and [out, in] give [..., out].
template <int Rank, Kind K, int WeightRank, Kind WeightKind>
[[nodiscard]] auto linear(const Tensor<Rank, K>& x, const Tensor<WeightRank, WeightKind>& weight) {
  return detail::typed_linear<K>(x, weight, nullptr);
}

/// The same plus `bias`, of shape [out], unless that has no value.
template <int Rank, Kind K, int WeightRank, Kind WeightKind, int BiasRank, Kind BiasKind>
[[nodiscard]] auto linear(const Tensor<Rank, K>& x, const Tensor<WeightRank, WeightKind>& weight,
                          const Tensor<BiasRank, BiasKind>& bias) {
  KILN_REQUIRE_RANK("linear", bias, 1, 1, "linear needs a bias of shape [out], of the input's kind");
  static_assert(BiasKind == K || BiasKind == WeightKind || (BiasKind == Float && K == Complex) ||
                    BiasKind == detail::dynamic_kind || K == detail::dynamic_kind,
                "kiln: linear needs a bias of shape [out], of the input's kind");
  return detail::typed_linear<BiasKind>(x, weight, &detail::untyped(bias));
}

/// The sum of the products of two vectors of one length. Throws `ShapeError` for any other shapes.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto dot(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b) {
  static_assert(detail::ranks_agree(RankA, 1) && detail::ranks_agree(RankB, 1),
                "kiln: dot needs two vectors; for more axes use matmul, or sum(a * b, axis)");
  return detail::typed<0, detail::product_kind<KindA, KindB>()>(detail::dot(detail::product_operand("dot", a), b));
}

/// [m] and [n] give [m, n]. Throws `ShapeError` unless both are vectors.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto outer(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b) {
  static_assert(detail::ranks_agree(RankA, 1) && detail::ranks_agree(RankB, 1),
                "kiln: outer needs two vectors; flatten them, or use einsum");
  return detail::typed<2, detail::product_kind<KindA, KindB>()>(detail::outer(detail::product_operand("outer", a), b));
}

/// The cross products of the vectors along `axis` of the shape that `a` and `b` broadcast to. Throws `ShapeError`
/// unless both have size 3 there.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto cross(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b, detail::Size axis = -1) {
  KILN_REQUIRE_RANK("cross", a, 1, max_rank, "cross needs tensors with an axis of size 3");
  KILN_REQUIRE_RANK("cross", b, 1, max_rank, "cross needs tensors with an axis of size 3");
  constexpr int rank = detail::broadcast_rank<Tensor<RankA, KindA>, Tensor<RankB, KindB>>();
  return detail::typed<rank, detail::product_kind<KindA, KindB>()>(
      detail::cross(detail::product_operand("cross", a), b, axis));
}

/// The sum of a matrix's diagonal, with the dtypes of `sum`. Throws `ShapeError` for another rank.
template <int Rank, Kind K>
[[nodiscard]] auto trace(const Tensor<Rank, K>& x) {
  KILN_REQUIRE_RANK("trace", x, 2, 2, "trace needs a matrix; for a batch use sum(x.diagonal(0, -2, -1), -1)");
  return detail::typed<0, detail::total_kind<K>>(detail::trace(x));
}

/// The cosines of the angles between the vectors along `axis` of the shape that `a` and `b` broadcast to. That axis is
/// dropped. Each cosine is from -1 to 1, for vectors of any size. Throws `ValueError` for an epsilon that is negative
/// or not finite.
template <int RankA, Kind KindA, int RankB, Kind KindB>
[[nodiscard]] auto cosine_similarity(const Tensor<RankA, KindA>& a, const Tensor<RankB, KindB>& b,
                                     detail::Size axis = 1, const CosineOptions& options = {}) {
  constexpr Kind kind = detail::product_kind<KindA, KindB>();
  constexpr int rank = detail::broadcast_rank<Tensor<RankA, KindA>, Tensor<RankB, KindB>>();
  const AnyTensor& first = detail::float_operand("cosine_similarity", a);
  if constexpr (KindB == Complex) detail::float_operand("cosine_similarity", b);
  if constexpr (kind == detail::dynamic_kind) {
    if (b.rank() == 0) detail::require_rank_change("cosine_similarity", first, -1);
  }
  return detail::typed<detail::changed_rank<rank, -1>(), kind>(detail::cosine_similarity(first, b, axis, options));
}

}  // namespace kiln
