// Reads a Llama's GGUF file.
#include <fmt/core.h>
#include <kiln/kiln.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "models/config.h"
#include "models/llama_checkpoint.h"

using namespace kiln;

namespace models {
namespace {

void read_gguf_rope(const Config& config, LlamaCheckpoint& checkpoint) {
  // The converter reorders the rows of the queries and the keys, so that the two of a pair are neighbours.
  checkpoint.rope_pairing = RopePairing::interleaved;
  config.require("llama.rope.dimension_count", std::to_string(checkpoint.sizes.head_size));
  const double base = config.number("llama.rope.freq_base", 10000);
  Frequencies& frequencies = checkpoint.rope_frequencies = rope_frequencies(checkpoint.sizes.head_size, base);

  // Llama 3.1's scaling is stored as a divisor for each pair.
  if (checkpoint.weights.contains("rope_freqs.weight")) {
    const Tensor<1> divisors =
        checkpoint.weights.vector("rope_freqs.weight", std::ssize(frequencies)).to(Device::cpu());
    for (std::int64_t i = 0; i < divisors.size(); ++i) frequencies[i] /= divisors.slice(i).item<double>();
  }

  const std::string group = "llama.rope.scaling.";
  const auto number = [&](const char* key, double otherwise) { return config.number(group + key, otherwise); };
  const std::string kind = config.text(group + "type", "linear");
  const double factor = number("factor", config.number("llama.rope.scale_linear", 0));
  checkpoint.rope_scale = number("attn_factor", 1);
  if (kind != "none" && kind != "linear" && kind != "yarn") {
    throw FileError(fmt::format("{} has the rope scaling \"{}\", which this example lacks", config.path(), kind));
  }
  if (kind == "none" || factor == 0) return;
  if (kind == "linear") {
    scale_linearly(frequencies, factor);
  } else {
    const double original = number("original_context_length", static_cast<double>(checkpoint.sizes.context));
    scale_as_yarn(frequencies, {factor, original, number("yarn_beta_slow", 1), number("yarn_beta_fast", 32)}, base,
                  config.flag(group + "yarn_truncate", true));
    checkpoint.rope_scale *= number("yarn_attn_factor", yarn_magnitude(factor));
  }
}

// A network that left a tensor out would still write fluent text, but not the model's.
void refuse_unknown_tensors(const std::string& path, const LlamaCheckpoint& checkpoint) {
  const LlamaNames& names = checkpoint.names;
  const std::vector<std::string>& all = checkpoint.weights.file().names();
  std::set<std::string> unknown(all.begin(), all.end());
  for (const std::string& name : {names.embedding, names.final_norm, names.output}) unknown.erase(name + ".weight");
  unknown.erase(names.output + ".bias");
  unknown.erase("rope_freqs.weight");
  for (std::int64_t layer = 0; layer < std::min(checkpoint.sizes.layers, std::ssize(all)); ++layer) {
    const std::string prefix = fmt::format("{}{}.", names.layer, layer);
    for (const std::string& name : {names.attention_norm, names.mlp_norm}) unknown.erase(prefix + name + ".weight");
    for (const std::string& name : {names.queries, names.keys, names.values, names.attention_input,
                                    names.attention_output, names.gate, names.up, names.down}) {
      unknown.erase(prefix + name + ".weight");
      unknown.erase(prefix + name + ".bias");
    }
  }
  if (unknown.empty()) return;
  throw FileError(fmt::format("{} has the tensor \"{}\", which this example would not apply", path, *unknown.begin()));
}

}  // namespace

LlamaCheckpoint open_gguf_llama(const std::string& path) {
  LlamaCheckpoint checkpoint = {.weights = Weights(path)};
  const Weights& weights = checkpoint.weights;
  if (weights.file().format() != FileFormat::gguf) {
    throw FileError(fmt::format("{} is not a GGUF file; for {}, give the folder that also has config.json", path,
                                to_string(weights.file().format())));
  }
  Metadata settings;  // Without the tokenizer's long lists.
  for (const auto& entry : weights.file().metadata()) {
    if (!entry.first.starts_with("tokenizer.")) settings.insert(entry);
  }
  const Config config(path, settings);
  if (const std::string type = config.text("general.architecture"); type != "llama") {
    throw FileError(fmt::format("{} has the architecture \"{}\", but this example runs \"llama\"", path, type));
  }
  if (config.number("llama.expert_count", 0) > 0) {
    throw FileError(fmt::format("{} is a mixture of experts, which this example does not run", path));
  }

  checkpoint.epsilon = config.number("llama.attention.layer_norm_rms_epsilon");
  checkpoint.names = {.embedding = "token_embd",
                      .final_norm = "output_norm",
                      .output = weights.contains("output.weight") ? "output" : "token_embd",
                      .layer = "blk.",
                      .attention_norm = "attn_norm",
                      .queries = "attn_q",
                      .keys = "attn_k",
                      .values = "attn_v",
                      .attention_input = "attn_qkv",
                      .attention_output = "attn_output",
                      .mlp_norm = "ffn_norm",
                      .gate = "ffn_gate",
                      .up = "ffn_up",
                      .down = "ffn_down"};
  const std::int64_t width = config.size("llama.embedding_length");
  const std::int64_t heads = config.size("llama.attention.head_count");
  const Shape embedding = weights.shape("token_embd.weight");
  checkpoint.sizes = {.vocabulary = embedding.size() == 2 ? embedding[0] : 0,
                      .context = config.size("llama.context_length"),
                      .layers = config.size("llama.block_count"),
                      .width = width,
                      .mlp_width = config.size("llama.feed_forward_length"),
                      .heads = heads,
                      .key_heads = config.size("llama.attention.head_count_kv", heads),
                      .head_size = config.size("llama.attention.key_length", width / heads)};
  refuse_unknown_tensors(path, checkpoint);
  read_gguf_rope(config, checkpoint);
  return checkpoint;
}

}  // namespace models
