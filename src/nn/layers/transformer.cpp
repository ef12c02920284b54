#include "kiln/nn/transformer.h"

#include <cstddef>
#include <utility>

#include "core/fail.h"
#include "core/function_ref.h"
#include "kiln/nn/init.h"
#include "kiln/nn/parameters.h"
#include "nn/layers/cache_guard.h"
#include "ops/operators.h"

namespace kiln::nn {
namespace {

MultiheadAttentionOptions attention_options(const TransformerOptions& options) {
  return {.dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first};
}

LayerNorm norm_for(std::int64_t features, const TransformerOptions& options) {
  return LayerNorm(features, {.epsilon = options.epsilon, .bias = options.bias});
}

/// `x` plus `branch` of it, with the norm before the branch or after the sum.
AnyTensor residual(const AnyTensor& x, const LayerNorm& norm, const Dropout& dropout, const TransformerOptions& options,
                   detail::FunctionRef<AnyTensor(const AnyTensor&)> branch) {
  return options.norm_first ? x + dropout(branch(norm(x))) : norm(x + dropout(branch(x)));
}

AnyTensor feed_forward(const AnyTensor& x, const Linear& up, const Linear& down, const Dropout& dropout,
                       const TransformerOptions& options) {
  const AnyTensor wide = up(x);
  return down(dropout(options.activation ? options.activation(wide) : relu(wide)));
}

void check_layer_count(const char* stack, std::int64_t count) {
  if (count < 1) detail::fail<ValueError>("{}: the number of layers is {}: it must be at least 1", stack, count);
}

void check_cache_count(const char* stack, std::size_t caches, std::size_t layers) {
  if (caches != layers)
    detail::fail<ValueError>("{}: there are {} caches for {} layers: each needs one", stack, caches, layers);
}

/// A memory may have no positions, but it has a shape once `start` has projected it.
void check_started(const DecoderCache& cache) try {
  if (cache.memory.length() == 0) static_cast<void>(cache.memory.keys());
} catch (const ValueError&) {
  detail::fail<ValueError>("TransformerDecoderLayer::step: the cache has no memory: it must come from start(memory)");
}

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(detail::Size features, detail::Size heads,
                                                 const TransformerOptions& options)
    : self_attn(features, heads, attention_options(options)),
      linear1(features, options.dim_feedforward, {.bias = options.bias}),
      linear2(options.dim_feedforward, features, {.bias = options.bias}),
      norm1(norm_for(features, options)),
      norm2(norm_for(features, options)),
      dropout(options.dropout),
      options_(options) {}

AnyTensor TransformerEncoderLayer::forward(const AnyTensor& x, const AttentionMasks& masks,
                                           KeyValueCache* cache) const {
  detail::CacheGuard guard;
  AnyTensor y = residual(x, norm1, dropout, options_, [&](const AnyTensor& h) {
    return cache != nullptr ? self_attn.step(h, guard.watch(*cache), masks) : self_attn(h, masks);
  });
  y = residual(y, norm2, dropout, options_,
               [&](const AnyTensor& h) { return feed_forward(h, linear1, linear2, dropout, options_); });
  guard.commit();
  return y;
}

TransformerDecoderLayer::TransformerDecoderLayer(detail::Size features, detail::Size heads,
                                                 const TransformerOptions& options)
    : self_attn(features, heads, attention_options(options)),
      multihead_attn(features, heads, attention_options(options)),
      linear1(features, options.dim_feedforward, {.bias = options.bias}),
      linear2(options.dim_feedforward, features, {.bias = options.bias}),
      norm1(norm_for(features, options)),
      norm2(norm_for(features, options)),
      norm3(norm_for(features, options)),
      dropout(options.dropout),
      options_(options) {}

DecoderCache TransformerDecoderLayer::start(const AnyTensor& memory, const KeyValueCache& empty) const {
  if (empty.length() != 0) {
    detail::fail<ValueError>("TransformerDecoderLayer::start: the cache holds {} positions: it must be empty",
                             empty.length());
  }
  DecoderCache cache = {empty, empty};
  multihead_attn.append_to(cache.memory, memory, memory);
  return cache;
}

AnyTensor TransformerDecoderLayer::forward(const AnyTensor& x, const AnyTensor& memory, const DecoderMasks& masks,
                                           DecoderCache* cache) const {
  if (cache != nullptr) check_started(*cache);
  // The last query of each step would stand at the last key, and so see more than it does in a whole pass.
  if (cache != nullptr && masks.memory.causal)
    detail::fail<ValueError>("TransformerDecoderLayer::step: the memory's mask cannot be causal; use hidden_keys");
  detail::CacheGuard guard;
  AnyTensor y = residual(x, norm1, dropout, options_, [&](const AnyTensor& h) {
    return cache != nullptr ? self_attn.step(h, guard.watch(cache->target), masks.target) : self_attn(h, masks.target);
  });
  y = residual(y, norm2, dropout, options_, [&](const AnyTensor& h) {
    return cache != nullptr ? multihead_attn.attend_to(cache->memory, h, masks.memory)
                            : multihead_attn(h, memory, memory, masks.memory);
  });
  y = residual(y, norm3, dropout, options_,
               [&](const AnyTensor& h) { return feed_forward(h, linear1, linear2, dropout, options_); });
  guard.commit();
  return y;
}

TransformerEncoder::TransformerEncoder(detail::Size features, detail::Size heads, detail::Size count,
                                       const TransformerOptions& options, std::optional<LayerNorm> last_norm)
    : norm(std::move(last_norm)) {
  check_layer_count("TransformerEncoder", count);
  while (std::ssize(layers) < count) layers.emplace_back(features, heads, options);
}

AnyTensor TransformerEncoder::forward(const AnyTensor& x, const AttentionMasks& masks,
                                      std::vector<KeyValueCache>* caches) const {
  if (caches != nullptr) check_cache_count("TransformerEncoder::step", caches->size(), layers.size());
  detail::CacheGuard guard;
  AnyTensor y = x;
  for (std::size_t i = 0; i < layers.size(); ++i)
    y = caches != nullptr ? layers[i].step(y, guard.watch((*caches)[i]), masks) : layers[i](y, masks);
  if (norm) y = (*norm)(y);
  guard.commit();
  return y;
}

TransformerDecoder::TransformerDecoder(detail::Size features, detail::Size heads, detail::Size count,
                                       const TransformerOptions& options, std::optional<LayerNorm> last_norm)
    : norm(std::move(last_norm)) {
  check_layer_count("TransformerDecoder", count);
  while (std::ssize(layers) < count) layers.emplace_back(features, heads, options);
}

std::vector<DecoderCache> TransformerDecoder::start(const AnyTensor& memory, const KeyValueCache& empty) const {
  std::vector<DecoderCache> caches;
  caches.reserve(layers.size());
  for (const TransformerDecoderLayer& layer : layers) caches.push_back(layer.start(memory, empty));
  return caches;
}

AnyTensor TransformerDecoder::forward(const AnyTensor& x, const AnyTensor& memory, const DecoderMasks& masks,
                                      std::vector<DecoderCache>* caches) const {
  detail::CacheGuard guard;
  if (caches != nullptr) {
    check_cache_count("TransformerDecoder::step", caches->size(), layers.size());
    for (DecoderCache& cache : *caches) guard.watch(cache.target);
  }
  AnyTensor y = x;
  for (std::size_t i = 0; i < layers.size(); ++i)
    y = caches != nullptr ? layers[i].step(y, (*caches)[i], masks) : layers[i](y, memory, masks);
  if (norm) y = (*norm)(y);
  guard.commit();
  return y;
}

Transformer::Transformer(detail::Size features, detail::Size heads, detail::Size encoder_layers,
                         detail::Size decoder_layers, const TransformerOptions& options)
    : encoder(features, heads, encoder_layers, options, norm_for(features, options)),
      decoder(features, heads, decoder_layers, options, norm_for(features, options)) {
  for (const auto& [name, parameter] : parameters(*this)) {
    if (parameter.rank() > 1) init::xavier_uniform(parameter);
  }
}

}  // namespace kiln::nn
