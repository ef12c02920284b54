#include "models/llama.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <map>

using namespace kiln;

namespace models {
namespace {

// The file's name of each tensor, and the module's.
using Renaming = std::map<std::string, std::string>;

bool gives(const Renaming& names, const std::string& name) {
  return std::ranges::any_of(names, [&](const auto& entry) { return entry.second == name; });
}

// Takes the tensors out of `names` that have `prefix`, and returns them without it.
Renaming take_part(Renaming& names, const std::string& prefix) {
  Renaming part;
  for (const auto& [stored, name] : names) {
    if (name.starts_with(prefix)) part[stored] = name.substr(prefix.size());
  }
  for (const auto& [stored, name] : part) names.erase(stored);
  return part;
}

template <class Module>
void load_part(Module& module, const TensorFile& file, const Renaming& names, const LlamaOptions& options) {
  for (const auto& [name, layer] : nn::modules<nn::Linear>(module)) {
    if (!gives(names, name + ".bias")) layer->bias = {};
  }
  nn::set_trainable(module, false);
  const auto rename = [&](const std::string& stored) { return names.contains(stored) ? names.at(stored) : ""; };
  nn::load_state_dict(module, file, {.rename = rename, .keep_dtypes = options.keep_dtypes, .scheme = options.scheme});
  if (options.scheme) nn::quantize(module, Scheme::q8_0());
  nn::transform(module, [](const std::string&, const AnyTensor& x) { return x.rank() == 1 ? x.to(DType::f32) : x; });
}

}  // namespace

Llama::Layer::Layer(const LlamaSizes& sizes, double epsilon, bool joined_attention)
    : attention_norm(sizes.width, {.epsilon = epsilon}),
      attention_input(sizes.width,
                      {{"q", sizes.heads * sizes.head_size},
                       {"k", sizes.key_heads * sizes.head_size},
                       {"v", sizes.key_heads * sizes.head_size}},
                      joined_attention),
      attention_output(sizes.heads * sizes.head_size, sizes.width),
      mlp_norm(sizes.width, {.epsilon = epsilon}),
      mlp_input(sizes.width, {{"gate", sizes.mlp_width}, {"up", sizes.mlp_width}}),
      mlp_output(sizes.mlp_width, sizes.width) {}

void Llama::Layer::visit_members(nn::Visitor& visitor) {
  visitor("input_layernorm", attention_norm);
  visitor("self_attn", attention_input);
  visitor("self_attn.o_proj", attention_output);
  visitor("post_attention_layernorm", mlp_norm);
  visitor("mlp", mlp_input);
  visitor("mlp.down_proj", mlp_output);
}

void Llama::visit_members(nn::Visitor& visitor) {
  visitor("model.embed_tokens", embedding_);
  visitor("model.layers", layers_);
  visitor("model.norm", norm_);
  visitor("lm_head", head_);
}

Llama::Llama(const LlamaCheckpoint& checkpoint, const LlamaOptions& options)
    : sizes_(checkpoint.sizes),
      rope_{.pairing = checkpoint.rope_pairing,
            .frequencies = to_tensor(checkpoint.rope_frequencies),
            .scale = checkpoint.rope_scale},
      embedding_(sizes_.vocabulary, sizes_.width),
      norm_(sizes_.width, {.epsilon = checkpoint.epsilon}),
      head_(sizes_.width, sizes_.vocabulary) {
  if (checkpoint.tied) head_.weight = embedding_.weight;
  // Each layer is loaded, quantized and joined before the next, so that only one is ever held in two forms.
  Renaming rest = checkpoint.names;
  std::vector<Renaming> parts;
  // The first layer that the file lacks is the last one tried, however many the settings claim.
  while (std::ssize(parts) < sizes_.layers && (parts.empty() || !parts.back().empty())) {
    parts.push_back(take_part(rest, fmt::format("model.layers.{}.", parts.size())));
  }
  try {
    load_part(*this, checkpoint.file, rest, options);
    for (const Renaming& names : parts) {
      Layer& layer = layers_.emplace_back(sizes_, checkpoint.epsilon, gives(names, "self_attn.q_k_v_proj.weight"));
      load_part(layer, checkpoint.file, names, options);
      if (!options.join) continue;
      layer.attention_input.join();
      layer.mlp_input.join();
    }
  } catch (const MemoryError&) {
    throw;
  } catch (const Error& error) {
    const std::string place = layers_.empty() ? "" : fmt::format(", layer {}", layers_.size() - 1);
    throw FileError(fmt::format("{}{}: {}", checkpoint.path, place, error.what()));
  }
  empty_memory_cache();  // Of the matrices that have been joined or quantized.
}

Tensor<3> Llama::operator()(const Tensor<2, Int>& tokens) const {
  return head_(norm_(run_layers(tokens, nullptr, tokens.dim(1))));
}

Tensor<1> Llama::next_logits(const Tensor<1, Int>& tokens, Cache& cache) const {
  cache.check_room(tokens.size(), context());
  const NoGrad untracked;
  // A long prompt goes in parts, so that its activations stay small beside the weights.
  Tensor<3> last;
  for (const Tensor<1, Int>& part : split(tokens, 256)) last = run_layers(part.unsqueeze(0), &cache, 1);
  return head_(norm_(last)).flatten();
}

Tensor<2> Llama::all_logits(const Tensor<1, Int>& tokens, Cache& cache) const {
  cache.check_room(tokens.size(), context());
  const NoGrad untracked;
  return head_(norm_(run_layers(tokens.unsqueeze(0), &cache, tokens.size()))).squeeze(0);
}

Tensor<3> Llama::run_layers(const Tensor<2, Int>& tokens, Cache* cache, std::int64_t wanted) const {
  const std::int64_t batch = tokens.dim(0);
  const std::int64_t count = tokens.dim(1);
  const auto in_heads = [&](const Tensor<3>& x) -> Tensor<4> {
    return x.reshape({batch, count, -1, sizes_.head_size}).swap_dims(1, 2);
  };
  RopeOptions rotation = rope_;
  rotation.offset = cache != nullptr ? cache->length() : 0;

  Tensor<3> x = embedding_(tokens).to(DType::f32);
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    const Layer& layer = layers_[i];
    const std::vector<Tensor<3>> parts = layer.attention_input(layer.attention_norm(x));
    Tensor<4> queries = rope(in_heads(parts[0]), rotation);
    Tensor<4> keys = rope(in_heads(parts[1]), rotation);
    Tensor<4> values = in_heads(parts[2]);
    if (cache != nullptr) {
      KeyValueCache& seen = cache->layers.at(i);
      seen.append(keys, values);
      keys = seen.keys().as<4>();
      values = seen.values().as<4>();
    }
    // No later layer needs the last one's result for the tokens that are not scored.
    if (i + 1 == layers_.size() && wanted < count) {
      queries = queries.narrow(2, count - wanted, wanted);
      x = x.narrow(1, count - wanted, wanted);
    }
    x = x + layer.attention_output(attention(queries, keys, values, {.causal = true}).swap_dims(1, 2).flatten<2, 3>());

    const std::vector<Tensor<3>> wide = layer.mlp_input(layer.mlp_norm(x));
    x = x + layer.mlp_output(silu(wide[0]) * wide[1]);
  }
  return x;
}

}  // namespace models
