/// \file
/// Multi-head attention as a layer, with its projections.
#pragma once

#include <cstdint>
#include <optional>

#include "kiln/key_value_cache.h"
#include "kiln/nn/linear.h"
#include "kiln/nn/module.h"
#include "kiln/nn/sequence.h"

namespace kiln::nn {

/// The optional settings of `MultiheadAttention`.
struct MultiheadAttentionOptions {
  detail::NamedOnly named = {};
  /// The probability of zeroing each attention weight while training.
  double dropout = 0;
  /// Whether the projections have biases.
  bool bias = true;
  /// The features of the keys and of the values. The default is those of the queries.
  std::optional<std::int64_t> kdim = {};
  std::optional<std::int64_t> vdim = {};
  BatchFirst batch_first = {};
};

/// What the queries of one call may see. The parts combine, and a query that sees no key attends to nothing.
///
/// True hides a key, as in PyTorch's modules. That is the opposite of the `mask` of the function `attention`.
struct AttentionMasks {
  detail::NamedOnly named = {};
  /// Hides from each query the keys that come after it, where the last query stands at the last key.
  bool causal = false;
  /// `Bool` [batch, keys], or [keys] for one sequence. It is true for padding.
  AnyTensor key_padding_mask = {};
  /// `Bool`, and true where a query must not see a key. It is [queries, keys] or [batch * heads, queries, keys], or has
  /// four axes that broadcast to [batch, heads, queries, keys].
  AnyTensor hidden_keys = {};
  /// `Float`, in one of the same shapes. It is added to the scaled scores, and has a gradient.
  AnyTensor score_bias = {};
};

/// The result of `MultiheadAttention::with_weights`.
template <int Rank, Kind K = Float>
struct AttentionResult {
  Tensor<Rank, K> output;
  /// [batch, heads, queries, keys], or without the batch for one sequence. They are from before dropout.
  Tensor<detail::changed_rank<Rank, 1>(), K> weights;
};

/// Projects queries, keys and values, runs `attention` for each head, and projects the result. That has the shape of
/// the queries. The input projections start as `init::xavier_uniform`, and the biases as zeros.
class MultiheadAttention {
 public:
  /// Throws `ValueError` unless the heads divide the features.
  MultiheadAttention(detail::Size features, detail::Size heads, const MultiheadAttentionOptions& options = {});

  /// Self-attention: `x` gives the queries, the keys and the values.
  template <int Rank, Kind K>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& x, const AttentionMasks& masks = {}) const {
    return (*this)(x, x, x, masks);
  }

  template <int Rank, Kind K, int KeyRank, Kind KeyKind, int ValueRank, Kind ValueKind>
  [[nodiscard]] auto operator()(const Tensor<Rank, K>& query, const Tensor<KeyRank, KeyKind>& key,
                                const Tensor<ValueRank, ValueKind>& value, const AttentionMasks& masks = {}) const {
    return detail::typed<Rank, K>(forward(operand(query), operand(key), operand(value), masks, nullptr));
  }

  /// The same output, and the weights of each head, which take memory for all the scores.
  template <int Rank, Kind K, int KeyRank, Kind KeyKind, int ValueRank, Kind ValueKind>
  [[nodiscard]] auto with_weights(const Tensor<Rank, K>& query, const Tensor<KeyRank, KeyKind>& key,
                                  const Tensor<ValueRank, ValueKind>& value, const AttentionMasks& masks = {}) const {
    AnyTensor weights;
    const AnyTensor output = forward(operand(query), operand(key), operand(value), masks, &weights);
    return AttentionResult<Rank, K>{output.as<Rank, K>(), weights.as<detail::changed_rank<Rank, 1>(), K>()};
  }

  /// \name Decoding
  /// A cache holds no gradients, so these need a `NoGrad` scope or frozen weights. If one throws, the cache is as it
  /// was. The keys of the masks are all those of the cache.
  /// @{

  /// Self-attention of the new tokens `x`, which follow those in `cache` and are added to it. It is always causal.
  template <int Rank, Kind K>
  [[nodiscard]] auto step(const Tensor<Rank, K>& x, KeyValueCache& cache, const AttentionMasks& masks = {}) const {
    return detail::typed<Rank, K>(forward_step(operand(x), cache, masks));
  }

  /// Projects keys and values, and adds them to `cache`. Cross-attention does that once, before `attend_to`.
  void append_to(KeyValueCache& cache, const AnyTensor& key, const AnyTensor& value) const;

  /// Attention over what `cache` holds. A cache of one sequence serves a batch of any size.
  template <int Rank, Kind K>
  [[nodiscard]] auto attend_to(const KeyValueCache& cache, const Tensor<Rank, K>& query,
                               const AttentionMasks& masks = {}) const {
    return detail::typed<Rank, K>(forward_cached(cache, operand(query), masks));
  }

  /// @}

  /// [3 * features, features], for queries, keys and values. It has no value if `kdim` or `vdim` differs.
  Tensor<2> in_proj_weight;
  /// These take its place then: [features, features], [features, kdim] and [features, vdim].
  Tensor<2> q_proj_weight;
  Tensor<2> k_proj_weight;
  Tensor<2> v_proj_weight;
  /// [3 * features], or no value.
  Tensor<1> in_proj_bias;
  Linear out_proj;
  Training training;

 private:
  /// Each is [batch, heads, length, features / heads].
  struct Heads {
    AnyTensor queries;
    AnyTensor keys;
    AnyTensor values;
  };
  enum class Part : std::uint8_t { query, key, value };

  template <int Rank, Kind K>
  static auto& operand(const Tensor<Rank, K>& x) {
    return detail::sequence_operand("MultiheadAttention", x);
  }

  AnyTensor forward(const AnyTensor& query, const AnyTensor& key, const AnyTensor& value, const AttentionMasks& masks,
                    AnyTensor* weights) const;
  AnyTensor forward_step(const AnyTensor& x, KeyValueCache& cache, AttentionMasks masks) const;
  AnyTensor forward_cached(const KeyValueCache& cache, const AnyTensor& query, const AttentionMasks& masks) const;

  AnyTensor split_heads(const AnyTensor& projected) const;
  AnyTensor project(Part part, const AnyTensor& x) const;
  Heads project(const AnyTensor& query, const AnyTensor& key, const AnyTensor& value) const;
  AnyTensor attend(const Heads& heads, bool is_batched, const AttentionMasks& masks, AnyTensor* weights) const;

  std::int64_t features_;
  std::int64_t heads_;
  MultiheadAttentionOptions options_;
  KILN_MODULE(in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight, in_proj_bias, out_proj, training)
};

}  // namespace kiln::nn
