// Reads a Llama's GGUF file.
#include <fmt/core.h>
#include <kiln/kiln.h>

#include <cstdint>
#include <map>
#include <sstream>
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
  if (checkpoint.file.contains("rope_freqs.weight")) {
    const std::vector<double> divisors = checkpoint.file.at("rope_freqs.weight").to_vector<double>();
    if (divisors.size() != frequencies.size()) {
      throw FileError(fmt::format("{}: rope_freqs.weight has {} divisors for {} pairs", config.path(), divisors.size(),
                                  frequencies.size()));
    }
    for (std::size_t i = 0; i < divisors.size(); ++i) frequencies[i] /= divisors[i];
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

// Replaces each word between the dots. An unknown one stays, so that loading refuses the tensor: a network that left it
// out would still write fluent text, but not the model's.
std::string transformers_name(const std::string& name) {
  static const std::map<std::string, std::string> words = {{"token_embd", "model.embed_tokens"},
                                                           {"blk", "model.layers"},
                                                           {"attn_norm", "input_layernorm"},
                                                           {"attn_q", "self_attn.q_proj"},
                                                           {"attn_k", "self_attn.k_proj"},
                                                           {"attn_v", "self_attn.v_proj"},
                                                           {"attn_qkv", "self_attn.q_k_v_proj"},
                                                           {"attn_output", "self_attn.o_proj"},
                                                           {"ffn_norm", "post_attention_layernorm"},
                                                           {"ffn_gate", "mlp.gate_proj"},
                                                           {"ffn_up", "mlp.up_proj"},
                                                           {"ffn_down", "mlp.down_proj"},
                                                           {"output_norm", "model.norm"},
                                                           {"output", "lm_head"}};
  std::istringstream parts(name);
  std::string result;
  for (std::string word; std::getline(parts, word, '.');) {
    result += (result.empty() ? "" : ".") + (words.contains(word) ? words.at(word) : word);
  }
  return result;
}

}  // namespace

LlamaCheckpoint open_gguf_llama(const std::string& path) {
  LlamaCheckpoint checkpoint = {.path = path};
  const TensorFile& file = checkpoint.file;
  if (file.format() != FileFormat::gguf) {
    throw FileError(fmt::format("{} is not a GGUF file; for {}, give the folder that also has config.json", path,
                                to_string(file.format())));
  }
  Metadata settings;  // Without the tokenizer's long lists.
  for (const auto& entry : file.metadata()) {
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
  checkpoint.tied = !file.contains("output.weight");
  for (const std::string& name : file.names()) {
    if (name != "rope_freqs.weight") checkpoint.names[name] = transformers_name(name);
  }
  const std::int64_t width = config.size("llama.embedding_length");
  const std::int64_t heads = config.size("llama.attention.head_count");
  const Shape embedding = file.info("token_embd.weight").shape;
  checkpoint.sizes = {.vocabulary = embedding.size() == 2 ? embedding[0] : 0,
                      .context = config.size("llama.context_length"),
                      .layers = config.size("llama.block_count"),
                      .width = width,
                      .mlp_width = config.size("llama.feed_forward_length"),
                      .heads = heads,
                      .key_heads = config.size("llama.attention.head_count_kv", heads),
                      .head_size = config.size("llama.attention.key_length", width / heads)};
  read_gguf_rope(config, checkpoint);
  return checkpoint;
}

}  // namespace models
