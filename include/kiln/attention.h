/// \file
/// Scaled dot-product attention.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/generator.h"
#include "kiln/tensor.h"

namespace kiln {

struct AttentionOptions {
  /// It broadcasts to [..., heads, queries, keys]. In a `Bool` mask true means attend. A `Float` one is added to the
  /// scaled scores, and has a gradient; -infinity in it hides a key as false does.
  AnyTensor mask = {};
  /// Hides from each query the keys that come after it, where the last query stands at the last key. New queries
  /// against a cache of keys therefore need no mask. It combines with `mask`.
  bool causal = false;
  /// The factor of the scores. The default is `1 / sqrt(size)`.
  std::optional<double> scale = {};
  /// A sliding window: hides the keys that are this many positions or more from a query, on either side. With `causal`,
  /// a query thus sees the `window` keys that end at its own. The last query stands at the last key.
  std::optional<std::int64_t> window = {};
  /// Replaces each scaled score `s` by `soft_cap * tanh(s / soft_cap)`, before the mask is applied.
  std::optional<double> soft_cap = {};
  /// A logit for each head, as [heads] or any shape that broadcasts to [..., heads]. It joins the softmax of each query
  /// like the score of a key whose value is zero, but is neither scaled nor capped. It has a gradient.
  AnyTensor sinks = {};
  /// The probability of zeroing each weight after the softmax. The others are divided by `1 - dropout`.
  double dropout = 0;
  /// What `dropout` draws from, or null for `default_generator()`.
  Generator* generator = nullptr;
};

namespace detail {

AnyTensor attention(const AnyTensor& queries, const AnyTensor& keys, const AnyTensor& values,
                    const AttentionOptions& options);

template <int Rank, Kind K>
auto& attention_operand(const Tensor<Rank, K>& x) {
  KILN_REQUIRE_KIND("attention", x, floats, "attention needs Float tensors; convert with .to<Float>()");
  KILN_REQUIRE_RANK("attention", x, 2, max_rank,
                    "attention needs queries, keys and values of shape [..., length, size]");
  return untyped(x);
}

}  // namespace detail

/// `softmax(queries keys^T * scale + mask) values`, in memory that is linear in the lengths, for its gradients too.
///
/// [..., heads, queries, size], [..., key heads, keys, size] and [..., key heads, keys, value size] give
/// [..., heads, queries, value size]. The axes before the last two are optional, and broadcast. There may be fewer key
/// heads by a whole factor, and each then serves that many adjacent heads. A query that sees no key gives zeros.
///
/// A key or value that is hidden from a query has no effect on its result or its gradients, even if it is infinite or
/// NaN. A query whose result has a gradient of all zeros has no effect on any gradient.
///
/// Two things take memory for all the scores: gradients of gradients, and the gradient of a tracked mask with axes of
/// queries and keys, which is summed over the heads and the batch only at the end.
///
/// Throws `ShapeError` if the sizes do not fit, `TypeError` for an `Int` mask or for sinks that are not `Float`, and
/// `ValueError` for a number that is out of its range.
template <int QueryRank, Kind QueryKind, int KeyRank, Kind KeyKind, int ValueRank, Kind ValueKind>
[[nodiscard]] auto attention(const Tensor<QueryRank, QueryKind>& queries, const Tensor<KeyRank, KeyKind>& keys,
                             const Tensor<ValueRank, ValueKind>& values, const AttentionOptions& options = {}) {
  constexpr int rank = detail::broadcast_rank<Tensor<QueryRank>, Tensor<KeyRank>, Tensor<ValueRank>>();
  return detail::typed<rank, QueryKind, KeyKind, ValueKind>(detail::attention(
      detail::attention_operand(queries), detail::attention_operand(keys), detail::attention_operand(values), options));
}

}  // namespace kiln
