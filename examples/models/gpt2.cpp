#include "models/gpt2.h"

#include <algorithm>

using namespace kiln;

namespace models {
namespace {

Config gpt2_config(const std::string& folder) {
  Config config(folder + "/config.json");
  config.require("model_type", R"("gpt2")");
  config.require("activation_function", R"("gelu_new")");
  config.require("scale_attn_weights", "true");
  config.require("scale_attn_by_inverse_layer_idx", "false");
  config.require("tie_word_embeddings", "true");
  return config;
}

}  // namespace

void Gpt2::Embedding::quantize(const Scheme& scheme) {
  const Tensor<2> whole = table * deviation + mean;
  mean = kiln::mean(whole, 0).eval();
  deviation = maximum(sqrt(kiln::mean(square(whole - mean), 0)), 1e-12).eval();
  table = kiln::quantize((whole - mean) / deviation, scheme);
}

Gpt2::Gpt2(const std::string& folder, const Gpt2Options& options) : Gpt2(folder, gpt2_config(folder), options) {}

Gpt2::Gpt2(const std::string& folder, const Config& config, const Gpt2Options& options)
    : heads_(config.size("n_head")),
      width_(config.size("n_embd")),
      wte_{zeros({config.size("vocab_size"), width_})},
      wpe_(config.size("n_positions"), width_),
      ln_f_(width_, {.epsilon = config.number("layer_norm_epsilon")}) {
  const TensorFile file = load(options.weights.empty() ? folder + "/model.safetensors" : options.weights);
  // A wrong number of layers is soon an error, however large it is.
  while (std::ssize(h_) < config.size("n_layer") && h_.size() < file.names().size())
    h_.push_back({width_, {.epsilon = config.number("layer_norm_epsilon")}});

  // A network that was saved along with a head has a prefix.
  nn::LoadStateOptions reading = {.prefix = file.contains("transformer.ln_f.weight") ? "transformer." : "",
                                  .ignore = {"attn.bias", "attn.masked_bias", "lm_head"},
                                  .rename = {{"wte.weight", "wte.table"}},
                                  .keep_dtypes = true};
  // transformers keeps these matrices as [inputs, outputs]. `save` writes [outputs, inputs], so that a quantized block
  // holds weights that are summed together, as integer dot products need.
  const TensorInfo first = file.info(reading.prefix + "h.0.attn.c_attn.weight");
  if (first.shape != Shape{3 * width_, width_}) reading.transposed = {"c_attn", "c_fc", "c_proj"};
  if (file.contains("wte.table")) wte_ = {wte_.table, zeros({width_}), ones({width_})};  // Both are then required.
  nn::set_trainable(*this, false);
  nn::load_state_dict(*this, file, reading);
  was_quantized_blindly_ = (first.scheme && !reading.transposed.empty()) ||
                           (wte_.table.dtype() == DType::qfloat && all(wte_.deviation == 1).item<bool>());
  if (!options.scheme) return;
  nn::transform(h_, [&](auto&, const AnyTensor& x) { return x.rank() == 2 ? quantize(x, *options.scheme) : x; });
  wte_.quantize(*options.scheme);
}

Cache Gpt2::new_cache(std::int64_t capacity) const {
  KeyValueCache layer;
  layer.reserve(std::min(capacity, context()));
  return {std::vector(h_.size(), layer)};
}

Tensor<1> Gpt2::next_logits(const Tensor<1, Int>& tokens, Cache& cache) const {
  cache.check_room(tokens.size(), context());
  // A long prompt goes in parts, so that its activations stay small beside the weights.
  const std::int64_t part_length = tokens.size() <= 256 ? 256 : 128;
  Tensor<2> last;
  for (const Tensor<1, Int>& part : split(tokens, part_length)) last = logits(part, cache, 1);
  return last.squeeze(0);
}

Tensor<2> Gpt2::all_logits(const Tensor<1, Int>& tokens, Cache& cache) const {
  cache.check_room(tokens.size(), context());
  return logits(tokens, cache, tokens.size());
}

Tensor<2> Gpt2::logits(const Tensor<1, Int>& tokens, Cache& cache, std::int64_t wanted) const {
  const std::int64_t count = tokens.size();
  Tensor<2> x =
      embedding(tokens, wte_.table) * wte_.deviation + wte_.mean + wpe_.weight.narrow(0, cache.length(), count);
  for (std::size_t layer = 0; layer < h_.size(); ++layer) {
    const Block& block = h_[layer];
    const Tensor<4> parts = rearrange<"token (part head size) -> part head token size">(
        block.attn.c_attn(block.ln_1(x)), {{"part", 3}, {"head", heads_}});
    KeyValueCache& seen = cache.layers.at(layer);
    seen.append(parts.slice(1), parts.slice(2));

    // No later layer needs the last one's result for the tokens that are not scored.
    const std::int64_t kept = layer + 1 == h_.size() ? wanted : count;
    const Tensor<3> queries = parts.slice(0).narrow(1, count - kept, kept);
    const Tensor<3> heads = attention(queries, seen.keys(), seen.values(), {.causal = true}).as<3>();
    x = x.narrow(0, count - kept, kept) + block.attn.c_proj(rearrange<"head token size -> token (head size)">(heads));
    x = x + block.mlp.c_proj(gelu(block.mlp.c_fc(block.ln_2(x)), {.approximate = GeluApproximation::tanh}));
  }

  x = ln_f_(x);
  Tensor<2> scores = linear(x * wte_.deviation, wte_.table) + sum(x * wte_.mean, 1, keepdim);
  assert_tensor(scores).has_dims({wanted, vocabulary()});
  return scores;
}

}  // namespace models
