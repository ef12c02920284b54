#include "models/minilm.h"

#include <fmt/core.h>

#include <algorithm>

using namespace kiln;

namespace models {
namespace {

Config bert_config(const std::string& folder) {
  Config config(folder + "/config.json");
  config.require("model_type", R"("bert")");
  config.require("hidden_act", R"("gelu")");
  config.require("position_embedding_type", R"("absolute")");
  return config;
}

}  // namespace

MiniLm::MiniLm(const std::string& folder) : MiniLm(folder, bert_config(folder)) {}

MiniLm::MiniLm(const std::string& folder, const Config& config)
    : heads_(config.size("num_attention_heads")),
      width_(config.size("hidden_size")),
      word_embeddings_(config.size("vocab_size"), width_),
      position_embeddings_(config.size("max_position_embeddings"), width_),
      token_type_embeddings_(config.size("type_vocab_size"), width_),
      norm_(width_, {.epsilon = config.number("layer_norm_eps")}) {
  const TensorFile file = load(folder + "/model.safetensors");
  // A wrong number of layers is soon an error, however large it is.
  while (std::ssize(blocks_) < config.size("num_hidden_layers") && blocks_.size() < file.names().size())
    blocks_.push_back({width_, config.size("intermediate_size"), {.epsilon = config.number("layer_norm_eps")}});
  nn::load_state_dict(*this, file,
                      {.prefix = file.contains("bert.embeddings.word_embeddings.weight") ? "bert." : "",
                       .ignore = {"pooler", "position_ids"},
                       .rename = {{"embeddings.LayerNorm", "norm"},
                                  {"embeddings", ""},
                                  {"encoder.layer", "blocks"},
                                  {"attention.self", ""},
                                  {"attention.output.dense", "attention_output"},
                                  {"attention.output.LayerNorm", "attention_norm"},
                                  {"intermediate.dense", "mlp_input"},
                                  {"output.dense", "mlp_output"},
                                  {"output.LayerNorm", "mlp_norm"}}});
  nn::set_trainable(*this, false);
}

Tensor<3> MiniLm::hidden_states(const Tensor<2, Int>& tokens, const Tensor<2, Bool>& mask) const {
  const auto [batch, length] = tokens.dims();
  const Tensor<2>& positions = position_embeddings_.weight;
  if (length > positions.dim(0))
    throw ValueError(fmt::format("the model sees at most {} tokens, not {}", positions.dim(0), length));
  AttentionOptions options;
  if (mask.has_value()) {
    assert_tensor(mask).has_named_dims({{"batch", batch}, {"length", length}});
    options.mask = rearrange<"batch key -> batch 1 1 key">(mask);
  }
  const auto by_head = [&](const Tensor<3>& all) {
    return rearrange<"batch token (head size) -> batch head token size">(all, {{"head", heads_}});
  };

  // BERT can tell two texts apart by their tokens' type. Here all are of the first.
  Tensor<3> x =
      norm_(word_embeddings_(tokens) + positions.narrow(0, 0, length) + token_type_embeddings_.weight.slice(0));
  for (const Block& block : blocks_) {
    const Tensor<4> heads = attention(by_head(block.query(x)), by_head(block.key(x)), by_head(block.value(x)), options);
    const Tensor<3> joined = rearrange<"batch head token size -> batch token (head size)">(heads);
    x = block.attention_norm(x + block.attention_output(joined));
    x = block.mlp_norm(x + block.mlp_output(gelu(block.mlp_input(x))));
  }
  return x;
}

Tensor<2> MiniLm::embed(const std::vector<std::vector<std::int64_t>>& texts) const {
  // Texts of like length share a batch, longest first, so that little of the work is padding.
  constexpr std::int64_t tokens_in_batch = 1024;
  std::vector<std::size_t> order = arange(texts.size()).to_vector<std::size_t>();
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t text) { return texts[text].size(); });

  Tensor<2> vectors = zeros({std::ssize(texts), width_});
  for (auto next = order.begin(); next != order.end();) {
    const std::int64_t length = std::max<std::int64_t>(std::ssize(texts[*next]), 1);
    const std::int64_t batch = std::clamp<std::int64_t>(tokens_in_batch / length, 1, order.end() - next);
    std::vector<std::int64_t> padded(batch * length, -1);
    for (std::int64_t row = 0; row < batch; ++row) std::ranges::copy(texts[next[row]], padded.begin() + row * length);
    const Tensor<2, Int> tokens = from_span(padded, {batch, length});
    const Tensor<2, Bool> mask = tokens >= 0;
    const Tensor<2> sums = sum(where(mask.unsqueeze(2), hidden_states(maximum(tokens, 0), mask), 0), 1);
    const Tensor<2> units = sums / maximum(sqrt(sum(square(sums), 1, keepdim)), 1e-12);
    for (std::int64_t row = 0; row < batch; ++row) vectors.slice(*next++).assign(units.slice(row));
  }
  return vectors;
}

}  // namespace models
