#include "kiln/nn/attention.h"

#include <array>
#include <cmath>
#include <cstddef>
#include <limits>

#include "core/fail.h"
#include "kiln/attention.h"
#include "kiln/products.h"
#include "kiln/softmax.h"
#include "nn/layers/cache_guard.h"
#include "nn/layers/sequence_layout.h"
#include "nn/layers/weights.h"
#include "ops/checks.h"
#include "ops/operators.h"

namespace kiln::nn {
namespace {

constexpr const char* attention_layer = "MultiheadAttention";
constexpr double hidden_score = -std::numeric_limits<double>::infinity();

std::int64_t divisible_features(std::int64_t features, std::int64_t heads) {
  if (features < 1 || heads < 1 || features % heads != 0)
    detail::fail<ValueError>("{}: {} features do not divide into {} heads", attention_layer, features, heads);
  return features;
}

Tensor<2> xavier_leaf(std::int64_t out, std::int64_t in) {
  Tensor<2> leaf = detail::constant_leaf(attention_layer, {out, in}, 0).as<2>();
  init::xavier_uniform(leaf);
  return leaf;
}

void check_mask_kind(const char* name, const AnyTensor& mask, Kind kind) {
  if (!mask.has_value() || mask.kind() == kind) return;
  detail::fail<TypeError>(
      "{}: {} is of {}: key_padding_mask and hidden_keys are Bool, where true hides a key, and score_bias is Float",
      attention_layer, name, mask.dtype());
}

/// `mask` in a shape that broadcasts to `scores`, which is [batch, heads, queries, keys].
AnyTensor over_scores(const char* name, const AnyTensor& mask, const Shape& scores) {
  if (!mask.has_value() || mask.shape() == Shape{scores[2], scores[3]}) return mask;
  if (mask.shape() == Shape{scores[0] * scores[1], scores[2], scores[3]}) return mask.reshape(scores);
  if (mask.rank() != 4 || detail::broadcast_shapes(mask.shape(), scores) != scores) {
    detail::fail<ShapeError>(
        "{}: {} {} does not fit the scores {}: it must be [queries, keys] or [batch * heads, queries, keys], or have "
        "four axes that broadcast to them",
        attention_layer, name, mask.shape(), scores);
  }
  return mask;
}

/// All but `causal` as one mask for `attention`, which has no value if there is none.
AnyTensor merged_mask(const AttentionMasks& masks, const Shape& scores, bool is_batched) {
  check_mask_kind("key_padding_mask", masks.key_padding_mask, Bool);
  check_mask_kind("hidden_keys", masks.hidden_keys, Bool);
  check_mask_kind("score_bias", masks.score_bias, Float);
  AnyTensor hidden = over_scores("hidden_keys", masks.hidden_keys, scores);
  if (const AnyTensor& padding = masks.key_padding_mask; padding.has_value()) {
    const Shape expected = is_batched ? Shape{scores[0], scores[3]} : Shape{scores[3]};
    if (padding.shape() != expected) {
      detail::fail<ShapeError>("{}: key_padding_mask is {}, but must be {}, with an entry for each key",
                               attention_layer, padding.shape(), expected);
    }
    const AnyTensor spread = padding.reshape({scores[0], 1, 1, scores[3]});
    hidden = hidden.has_value() ? hidden | spread : spread;
  }
  AnyTensor bias = over_scores("score_bias", masks.score_bias, scores);
  if (!hidden.has_value()) return bias;
  return bias.has_value() ? where(hidden, hidden_score, bias) : !hidden;
}

/// The probabilities that `attention` computes on its way, and never holds.
AnyTensor attention_probabilities(const AnyTensor& queries, const AnyTensor& keys, const AttentionOptions& options) {
  const detail::DefaultFloatingPointMode mode;
  const double scale = 1 / std::sqrt(static_cast<double>(queries.dim(-1)));
  AnyTensor scores = matmul(detail::widened(queries) * scale, detail::widened(keys).transpose());
  if (const AnyTensor& mask = options.mask; mask.has_value()) {
    scores = mask.kind() == Bool ? where(mask, scores, hidden_score)
                                 : where(mask == hidden_score, hidden_score, scores + mask);
  }
  if (options.causal) {
    const auto from_end = [&](std::int64_t count) {
      return detail::arange(-count, 0, 1, Int, {.device = scores.device()});
    };
    scores = where(from_end(queries.dim(-2)).unsqueeze(1) >= from_end(keys.dim(-2)), scores, hidden_score);
  }
  const AnyTensor sees_nothing = all(scores == hidden_score, -1, keepdim);
  return where(sees_nothing, 0, softmax(where(sees_nothing, 0, scores), -1));
}

void check_keys_match_values(const AnyTensor& key, const AnyTensor& value) {
  if (key.rank() != value.rank() || key.dim(0) != value.dim(0) || key.dim(-2) != value.dim(-2)) {
    detail::fail<ShapeError>("{}: the key {} and the value {} may differ only in their features", attention_layer,
                             key.shape(), value.shape());
  }
}

}  // namespace

MultiheadAttention::MultiheadAttention(detail::Size features, detail::Size heads,
                                       const MultiheadAttentionOptions& options)
    : out_proj(divisible_features(features, heads), features, {.bias = options.bias}),
      features_(features),
      heads_(heads),
      options_(options) {
  if (!(options.dropout >= 0 && options.dropout <= 1))
    detail::fail<ValueError>("{}: the dropout {} is not from 0 to 1", attention_layer, options.dropout);
  const std::int64_t kdim = options.kdim.value_or(features_);
  const std::int64_t vdim = options.vdim.value_or(features_);
  if (kdim == features_ && vdim == features_) {
    in_proj_weight = xavier_leaf(3 * features_, features_);
  } else {
    q_proj_weight = xavier_leaf(features_, features_);
    k_proj_weight = xavier_leaf(features_, kdim);
    v_proj_weight = xavier_leaf(features_, vdim);
  }
  if (!options.bias) return;
  in_proj_bias = detail::constant_leaf(attention_layer, {3 * features_}, 0).as<1>();
  init::constant(out_proj.bias, 0);
}

AnyTensor MultiheadAttention::split_heads(const AnyTensor& projected) const {
  const AnyTensor batch = detail::as_batch(projected, options_.batch_first);
  return batch.reshape({batch.dim(0), batch.dim(1), heads_, features_ / heads_}).swap_dims(1, 2);
}

AnyTensor MultiheadAttention::project(Part part, const AnyTensor& x) const {
  const auto index = static_cast<std::size_t>(part);
  const auto third = [&](const AnyTensor& all) {
    return all.has_value() ? all.narrow(0, static_cast<std::int64_t>(index) * features_, features_) : all;
  };
  const std::array names = {"query", "key", "value"};
  const std::array separate = {&q_proj_weight, &k_proj_weight, &v_proj_weight};
  const AnyTensor weight = in_proj_weight.has_value() ? third(in_proj_weight) : AnyTensor(*separate[index]);
  detail::check_sequence(attention_layer, names[index], x, weight.dim(1), options_.batch_first);
  return split_heads(linear(x, weight, third(in_proj_bias)));
}

MultiheadAttention::Heads MultiheadAttention::project(const AnyTensor& query, const AnyTensor& key,
                                                      const AnyTensor& value) const {
  const detail::View* view = &detail::view_of(query);
  if (in_proj_weight.has_value() && view == &detail::view_of(key) && view == &detail::view_of(value)) {
    detail::check_sequence(attention_layer, "input", query, features_, options_.batch_first);
    const AnyTensor all = linear(query, in_proj_weight, in_proj_bias).eval();
    const auto third = [&](std::int64_t index) { return split_heads(all.narrow(-1, index * features_, features_)); };
    return {third(0), third(1), third(2)};
  }
  Heads heads = {project(Part::query, query), project(Part::key, key), project(Part::value, value)};
  check_keys_match_values(key, value);
  if (query.rank() != key.rank() || heads.queries.dim(0) != heads.keys.dim(0)) {
    detail::fail<ShapeError>("{}: the query {} and the key {} have different batches", attention_layer, query.shape(),
                             key.shape());
  }
  return heads;
}

AnyTensor MultiheadAttention::attend(const Heads& heads, bool is_batched, const AttentionMasks& masks,
                                     AnyTensor* weights) const {
  const auto& [queries, keys, values] = heads;
  const Shape scores = {queries.dim(0), heads_, queries.dim(2), keys.dim(2)};
  const AttentionOptions options = {.mask = merged_mask(masks, scores, is_batched),
                                    .causal = masks.causal,
                                    .dropout = training ? options_.dropout : 0};
  // The type of a cache does not change that of the result.
  const AnyTensor mixed = detail::in_dtype(attention(queries, keys, values, options), queries.dtype());
  if (weights != nullptr) {
    const AnyTensor all = detail::in_dtype(attention_probabilities(queries, keys, options), mixed.dtype());
    *weights = is_batched ? all : all.squeeze(0);
  }
  return out_proj(detail::from_batch(mixed.swap_dims(1, 2), is_batched, options_.batch_first).flatten(-2, -1));
}

AnyTensor MultiheadAttention::forward(const AnyTensor& query, const AnyTensor& key, const AnyTensor& value,
                                      const AttentionMasks& masks, AnyTensor* weights) const {
  return attend(project(query, key, value), query.rank() == 3, masks, weights);
}

AnyTensor MultiheadAttention::forward_step(const AnyTensor& x, KeyValueCache& cache, AttentionMasks masks) const {
  const Heads added = project(x, x, x);
  detail::CacheGuard guard;
  guard.watch(cache).append(added.keys, added.values);
  masks.causal = true;
  AnyTensor output = attend({added.queries, cache.keys(), cache.values()}, x.rank() == 3, masks, nullptr);
  guard.commit();
  return output;
}

void MultiheadAttention::append_to(KeyValueCache& cache, const AnyTensor& key, const AnyTensor& value) const {
  const AnyTensor keys = project(Part::key, operand(key));
  const AnyTensor values = project(Part::value, operand(value));
  check_keys_match_values(key, value);
  cache.append(keys, values);
}

AnyTensor MultiheadAttention::forward_cached(const KeyValueCache& cache, const AnyTensor& query,
                                             const AttentionMasks& masks) const {
  const Heads heads = {project(Part::query, query), cache.keys(), cache.values()};
  const Shape& held = heads.keys.shape();
  const std::int64_t batch = heads.queries.dim(0);
  if (held.rank() != 4 || (held[0] != batch && held[0] != 1) || held[1] != heads_ || held[3] != features_ / heads_) {
    detail::fail<ShapeError>("{}: the cache holds keys {}, but the query {} needs [{}, {}, length, {}]",
                             attention_layer, held, query.shape(), batch, heads_, features_ / heads_);
  }
  return attend(heads, query.rank() == 3, masks, nullptr);
}

}  // namespace kiln::nn
