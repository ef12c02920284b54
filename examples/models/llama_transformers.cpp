// Reads a Llama's folder as transformers saves it.
#include <fmt/core.h>
#include <kiln/error.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include "models/config.h"
#include "models/llama_checkpoint.h"

namespace models {
namespace {

void read_rope(const Config& config, LlamaCheckpoint& checkpoint) {
  // transformers 5 has all of it under one key.
  const std::string group = config.contains("rope_scaling") ? "rope_scaling/" : "rope_parameters/";
  const auto number = [&](const char* key, double otherwise) { return config.number(group + key, otherwise); };
  if (number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1) {
    throw kiln::FileError(fmt::format("{} has a partial_rotary_factor, which Llama has not", config.path()));
  }
  const double base = number("rope_theta", config.number("rope_theta", 10000));
  Frequencies& frequencies = checkpoint.rope_frequencies = rope_frequencies(checkpoint.sizes.head_size, base);

  const std::string kind = config.text(group + "rope_type", config.text(group + "type", "default"));
  // Dynamic scaling only starts past the context.
  if (kind == "default" || kind == "dynamic") return;
  if (kind != "linear" && kind != "llama3" && kind != "yarn") {
    throw kiln::FileError(fmt::format("{} has the rope scaling \"{}\", which this example lacks", config.path(), kind));
  }
  std::int64_t& context = checkpoint.sizes.context;
  const double factor = config.number(group + "factor");
  const double original = number("original_max_position_embeddings", static_cast<double>(context));
  if (factor <= 0 || original <= 0) {
    throw kiln::FileError(fmt::format("{} scales rope by {} from a context of {}", config.path(), factor, original));
  }
  if (kind == "linear") {
    scale_linearly(frequencies, factor);
  } else if (kind == "llama3") {
    scale_as_llama3(frequencies, {factor, original, number("low_freq_factor", 1), number("high_freq_factor", 4)});
  } else {
    scale_as_yarn(frequencies, {factor, original, number("beta_slow", 1), number("beta_fast", 32)}, base,
                  config.flag(group + "truncate", true));
    const double weight = number("mscale", 0);
    const double divisor_weight = number("mscale_all_dim", 0);
    checkpoint.rope_scale =
        number("attention_factor", weight != 0 && divisor_weight != 0
                                       ? yarn_magnitude(factor, weight) / yarn_magnitude(factor, divisor_weight)
                                       : yarn_magnitude(factor));
    context = std::max(context, static_cast<std::int64_t>(std::clamp(factor * original, 1.0, 1e9)));
  }
}

void read_names(LlamaCheckpoint& checkpoint) {
  // A network that was saved without its head has no prefix.
  const std::string prefix = checkpoint.file.contains("norm.weight") ? "model." : "";
  for (const std::string& stored : checkpoint.file.names()) {
    const std::string name = stored.starts_with("lm_head.") ? stored : prefix + stored;
    // Other heads are left out, and so are the tables of rope that old versions saved.
    if ((name.starts_with("model.") || name.starts_with("lm_head.")) && !name.ends_with(".inv_freq")) {
      checkpoint.names[stored] = name;
    }
  }
  // Of two tied tensors, a file may have either or both.
  if (checkpoint.tied &&
      checkpoint.file.contains(prefix.empty() ? "model.embed_tokens.weight" : "embed_tokens.weight")) {
    checkpoint.names.erase("lm_head.weight");
  }
}

}  // namespace

LlamaCheckpoint open_transformers_llama(const std::string& folder) {
  const Config config(folder + "/config.json");
  if (const std::string type = config.text("model_type"); type != "llama") {
    throw kiln::FileError(fmt::format("{} has the architecture \"{}\", but this example runs \"llama\"", folder, type));
  }
  if (config.contains("quantization_config")) {
    throw kiln::FileError(fmt::format("{} is quantized with \"{}\", which this example cannot read; take a GGUF file",
                                      folder, config.text("quantization_config/quant_method", "an unnamed method")));
  }
  config.require("hidden_act", R"("silu")");

  LlamaCheckpoint checkpoint = {.path = folder,
                                .tied = config.flag("tie_word_embeddings", false),
                                .epsilon = config.number("rms_norm_eps", 1e-6)};
  read_names(checkpoint);

  const std::int64_t width = config.size("hidden_size");
  const std::int64_t heads = config.size("num_attention_heads");
  checkpoint.sizes = {.vocabulary = config.size("vocab_size"),
                      .context = config.size("max_position_embeddings", 2048),
                      .layers = config.size("num_hidden_layers"),
                      .width = width,
                      .mlp_width = config.size("intermediate_size"),
                      .heads = heads,
                      .key_heads = config.size("num_key_value_heads", heads),
                      .head_size = config.size("head_dim", width / heads)};
  read_rope(config, checkpoint);
  return checkpoint;
}

}  // namespace models
