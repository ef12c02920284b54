#include "models/llama.h"

#include <fmt/core.h>

#include <cstddef>

using namespace kiln;

namespace models {

void Llama::Projection::add(const Tensor<2>& weight, const std::optional<Tensor<1>>& bias) {
  const bool quantized = weight.dtype() == DType::qfloat;
  if (!parts_.empty()) {
    auto& [last, last_bias] = parts_.back();
    if (last.dtype() == weight.dtype() && last_bias.has_value() == bias.has_value() &&
        (!quantized || scheme_of(last) == scheme_of(weight))) {
      last = quantized ? cat_quantized({last, weight}) : cat({last, weight}, 0).eval();
      if (bias) last_bias = cat({*last_bias, *bias}, 0).eval();
      return;
    }
  }
  parts_.emplace_back(weight, bias);
}

Tensor<2> Llama::Projection::operator()(const Tensor<2>& x) const {
  std::vector<Tensor<2>> outputs;
  outputs.reserve(parts_.size());
  for (const auto& [weight, bias] : parts_) outputs.push_back(bias ? linear(x, weight, *bias) : linear(x, weight));
  return outputs.size() == 1 ? outputs[0] : cat(outputs, 1);
}

Llama::Llama(const LlamaCheckpoint& file, const LlamaOptions& options) {
  const LlamaNames& names = file.names;
  sizes_ = file.sizes;
  epsilon_ = file.epsilon;
  rope_.frequencies = to_tensor(file.rope_frequencies);
  rope_.scale = file.rope_scale;
  rope_.pairing = file.rope_pairing;
  const std::int64_t width = sizes_.width;
  const std::int64_t query_width = sizes_.heads * sizes_.head_size;
  const std::int64_t key_width = sizes_.key_heads * sizes_.head_size;

  const auto matrix = [&](const std::string& name, std::int64_t inputs, std::int64_t outputs) {
    Tensor<2> weight = file.weights.get(name + ".weight", {outputs, inputs}).as<2>();
    if (!options.scheme || weight.dtype() == DType::qfloat) return weight;
    const bool fits = inputs % options.scheme->block_size().value_or(1) == 0;
    return quantize(weight, fits ? *options.scheme : Scheme::q8_0()).eval();
  };
  const auto add = [&](Projection& projection, const std::string& name, std::int64_t inputs, std::int64_t outputs) {
    std::optional<Tensor<1>> bias;
    if (file.weights.contains(name + ".bias")) bias = file.weights.vector(name + ".bias", outputs);
    projection.add(name == names.embedding ? embedding_ : matrix(name, inputs, outputs), bias);
  };

  embedding_ = matrix(names.embedding, width, sizes_.vocabulary);
  for (std::int64_t layer = 0; layer < sizes_.layers; ++layer) {
    const std::string prefix = fmt::format("{}{}.", names.layer, layer);
    Block& block = blocks_.emplace_back();
    block.attention_norm = file.weights.vector(prefix + names.attention_norm + ".weight", width);
    if (file.weights.contains(prefix + names.attention_input + ".weight")) {
      add(block.attention_input, prefix + names.attention_input, width, query_width + 2 * key_width);
    } else {
      add(block.attention_input, prefix + names.queries, width, query_width);
      add(block.attention_input, prefix + names.keys, width, key_width);
      add(block.attention_input, prefix + names.values, width, key_width);
    }
    add(block.attention_output, prefix + names.attention_output, query_width, width);
    block.mlp_norm = file.weights.vector(prefix + names.mlp_norm + ".weight", width);
    add(block.mlp_input, prefix + names.gate, width, sizes_.mlp_width);
    add(block.mlp_input, prefix + names.up, width, sizes_.mlp_width);
    add(block.mlp_output, prefix + names.down, sizes_.mlp_width, width);
  }
  final_norm_ = file.weights.vector(names.final_norm + ".weight", width);
  add(output_, names.output, width, sizes_.vocabulary);
}

Tensor<1> Llama::next_logits(const Tensor<1, Int>& tokens, Cache& cache) const {
  cache.check_room(tokens.size(), context());
  // A long prompt goes in parts, so that its activations stay small beside the weights.
  Tensor<2> last;
  for (const Tensor<1, Int>& part : split(tokens, 256)) last = run_blocks(part, cache, 1);
  return output_(norm(last, final_norm_)).squeeze(0);
}

Tensor<2> Llama::all_logits(const Tensor<1, Int>& tokens, Cache& cache) const {
  cache.check_room(tokens.size(), context());
  return output_(norm(run_blocks(tokens, cache, tokens.size()), final_norm_));
}

Tensor<2> Llama::norm(const Tensor<2>& x, const Tensor<1>& weight) const {
  return rms_norm(x, weight, {.epsilon = epsilon_});
}

Tensor<2> Llama::run_blocks(const Tensor<1, Int>& tokens, Cache& cache, std::int64_t wanted) const {
  const std::int64_t count = tokens.size();
  const std::int64_t heads = sizes_.heads;
  const std::int64_t key_heads = sizes_.key_heads;
  RopeOptions rotation = rope_;
  rotation.offset = cache.length();

  Tensor<2> x = embedding(tokens, embedding_).to(DType::f32);
  for (std::size_t layer = 0; layer < blocks_.size(); ++layer) {
    const Block& block = blocks_[layer];
    // [heads, tokens, size], with the heads of the queries first, then those of the keys, and then those of the values.
    const Tensor<3> parts =
        block.attention_input(norm(x, block.attention_norm)).reshape({count, -1, sizes_.head_size}).swap_dims(0, 1);
    const Tensor<3> turned = rope(parts.narrow(0, 0, heads + key_heads), rotation);
    KeyValueCache& seen = cache.layers.at(layer);
    seen.append(turned.narrow(0, heads, key_heads), parts.narrow(0, heads + key_heads, key_heads));

    // No later layer needs the last one's result for the tokens that are not scored.
    const std::int64_t kept = layer + 1 == blocks_.size() ? wanted : count;
    const Tensor<3> queries = turned.narrow(0, 0, heads).narrow(1, count - kept, kept);
    const Tensor<3> mixed = attention(queries, seen.keys(), seen.values(), {.causal = true}).as<3>();
    x = x.narrow(0, count - kept, kept) + block.attention_output(mixed.swap_dims(0, 1).reshape({kept, -1}));

    const Tensor<2> wide = block.mlp_input(norm(x, block.mlp_norm));
    const Tensor<2> gate = wide.narrow(1, 0, sizes_.mlp_width);
    const Tensor<2> up = wide.narrow(1, sizes_.mlp_width, sizes_.mlp_width);
    x = x + block.mlp_output(silu(gate) * up);
  }
  return x;
}

}  // namespace models
