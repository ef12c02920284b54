#include "models/gpt2.h"

#include <fmt/core.h>

#include <algorithm>

#include "models/config.h"

using namespace kiln;

namespace models {

Gpt2::Embedding Gpt2::read_embedding(const Weights& file, const Shape& shape, std::optional<Scheme> scheme) {
  Embedding result = {.table = {}, .mean = zeros({shape[1]}), .deviation = ones({shape[1]})};
  if (file.contains("wte.table")) {
    result = {file.get("wte.table", shape).as<2>(), file.vector("wte.mean", shape[1]),
              file.vector("wte.deviation", shape[1])};
  } else {
    result.table = file.get("wte.weight", shape).as<2>();
  }
  if (!scheme) return result;
  const Tensor<2> whole = result.table * result.deviation + result.mean;
  const Tensor<1> centre = mean(whole, 0).eval();
  const Tensor<1> deviation = maximum(sqrt(mean(square(whole - centre), 0)), 1e-12).eval();
  return {quantize((whole - centre) / deviation, *scheme), centre, deviation};
}

Gpt2::Gpt2(const std::string& folder, const Gpt2Options& options) {
  const Config config(folder + "/config.json");
  config.require("model_type", R"("gpt2")");
  config.require("activation_function", R"("gelu_new")");
  config.require("scale_attn_weights", "true");
  config.require("scale_attn_by_inverse_layer_idx", "false");
  config.require("tie_word_embeddings", "true");
  heads_ = config.size("n_head");
  const std::int64_t width = config.size("n_embd");
  const double epsilon = config.number("layer_norm_epsilon");

  const Weights file(options.weights.empty() ? folder + "/model.safetensors" : options.weights, "transformer.");
  // transformers keeps these matrices as [inputs, outputs]. `save` writes [outputs, inputs], so that a quantized block
  // holds weights that are summed together, as integer dot products need.
  const bool transposed = file.shape("h.0.attn.c_attn.weight") != Shape{3 * width, width};
  const auto dense = [&](const std::string& name, std::int64_t inputs, std::int64_t outputs) -> Linear {
    Tensor<2> weight = file.get(name + ".weight", transposed ? Shape{inputs, outputs} : Shape{outputs, inputs}).as<2>();
    if (transposed) {
      was_quantized_blindly_ = was_quantized_blindly_ || weight.dtype() == DType::qfloat;
      weight = dequantize(weight).transpose();
    }
    weight = options.scheme ? quantize(weight, *options.scheme) : weight.contiguous();
    return {weight.eval(), file.vector(name + ".bias", outputs)};
  };

  token_embedding_ = read_embedding(file, {config.size("vocab_size"), width}, options.scheme);
  was_quantized_blindly_ =
      token_embedding_.table.dtype() == DType::qfloat && all(token_embedding_.deviation == 1).item<bool>();
  position_embedding_ = file.get("wpe.weight", {config.size("n_positions"), width}).as<2>().to(DType::f32).eval();
  for (std::int64_t layer = 0; layer < config.size("n_layer"); ++layer) {
    const std::string name = fmt::format("h.{}.", layer);
    blocks_.push_back({.attention_norm = file.layer_norm(name + "ln_1", width, epsilon),
                       .attention_input = dense(name + "attn.c_attn", width, 3 * width),
                       .attention_output = dense(name + "attn.c_proj", width, width),
                       .mlp_norm = file.layer_norm(name + "ln_2", width, epsilon),
                       .mlp_input = dense(name + "mlp.c_fc", width, 4 * width),
                       .mlp_output = dense(name + "mlp.c_proj", 4 * width, width)});
  }
  final_norm_ = file.layer_norm("ln_f", width, epsilon);
}

void Gpt2::save(const std::string& path) const {
  NamedTensors tensors = {{"wte.table", token_embedding_.table},
                          {"wte.mean", token_embedding_.mean},
                          {"wte.deviation", token_embedding_.deviation},
                          {"wpe.weight", position_embedding_}};
  const auto add = [&](const std::string& name, const auto& layer) {
    tensors.emplace_back(name + ".weight", layer.weight);
    tensors.emplace_back(name + ".bias", layer.bias);
  };
  for (std::size_t layer = 0; layer < blocks_.size(); ++layer) {
    const std::string name = fmt::format("h.{}.", layer);
    add(name + "ln_1", blocks_[layer].attention_norm);
    add(name + "attn.c_attn", blocks_[layer].attention_input);
    add(name + "attn.c_proj", blocks_[layer].attention_output);
    add(name + "ln_2", blocks_[layer].mlp_norm);
    add(name + "mlp.c_fc", blocks_[layer].mlp_input);
    add(name + "mlp.c_proj", blocks_[layer].mlp_output);
  }
  add("ln_f", final_norm_);
  kiln::save(path, tensors);
}

Cache Gpt2::new_cache(std::int64_t capacity) const {
  KeyValueCache layer;
  layer.reserve(std::min(capacity, context()));
  return {std::vector(blocks_.size(), layer)};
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
  const auto& [table, centre, deviation] = token_embedding_;
  Tensor<2> x = embedding(tokens, table) * deviation + centre + position_embedding_.narrow(0, cache.length(), count);
  for (std::size_t layer = 0; layer < blocks_.size(); ++layer) {
    const Block& block = blocks_[layer];
    const Tensor<4> parts = rearrange<"token (part head size) -> part head token size">(
        block.attention_input(block.attention_norm(x)), {{"part", 3}, {"head", heads_}});
    KeyValueCache& seen = cache.layers.at(layer);
    seen.append(parts.slice(1), parts.slice(2));

    // No later layer needs the last one's result for the tokens that are not scored.
    const std::int64_t kept = layer + 1 == blocks_.size() ? wanted : count;
    const Tensor<3> queries = parts.slice(0).narrow(1, count - kept, kept);
    const Tensor<3> heads = attention(queries, seen.keys(), seen.values(), {.causal = true}).as<3>();
    x = x.narrow(0, count - kept, kept) +
        block.attention_output(rearrange<"head token size -> token (head size)">(heads));
    x = x + block.mlp_output(gelu(block.mlp_input(block.mlp_norm(x)), {.approximate = GeluApproximation::tanh}));
  }

  x = final_norm_(x);
  Tensor<2> scores = linear(x * deviation, table) + sum(x * centre, 1, keepdim);
  assert_tensor(scores).has_dims({wanted, vocabulary()});
  return scores;
}

}  // namespace models
