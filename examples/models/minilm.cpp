#include "models/minilm.h"

#include <fmt/core.h>

#include <algorithm>

#include "models/config.h"

using namespace kiln;

namespace models {

MiniLm::MiniLm(const std::string& folder) {
  const Config config(folder + "/config.json");
  config.require("model_type", R"("bert")");
  config.require("hidden_act", R"("gelu")");
  config.require("position_embedding_type", R"("absolute")");
  heads_ = config.size("num_attention_heads");
  const std::int64_t width = config.size("hidden_size");
  const std::int64_t mlp_width = config.size("intermediate_size");
  const double epsilon = config.number("layer_norm_eps");

  const Weights file(folder + "/model.safetensors", "bert.");
  const auto table = [&](const std::string& name, const std::string& rows) {
    return file.get(fmt::format("embeddings.{}_embeddings.weight", name), {config.size(rows), width}).as<2>();
  };
  token_embedding_ = table("word", "vocab_size");
  // BERT can tell two texts apart by their tokens' type. Here all are of the first, so its vector is added once.
  position_embedding_ = table("position", "max_position_embeddings").to(DType::f32);
  position_embedding_ += table("token_type", "type_vocab_size").slice(0);
  embedding_norm_ = file.layer_norm("embeddings.LayerNorm", width, epsilon);

  for (std::int64_t layer = 0; layer < config.size("num_hidden_layers"); ++layer) {
    const std::string name = fmt::format("encoder.layer.{}.", layer);
    const Linear query = file.linear(name + "attention.self.query", width, width);
    const Linear key = file.linear(name + "attention.self.key", width, width);
    const Linear value = file.linear(name + "attention.self.value", width, width);
    blocks_.push_back(
        {.attention_input = {cat({query.weight, key.weight, value.weight}), cat({query.bias, key.bias, value.bias})},
         .attention_output = file.linear(name + "attention.output.dense", width, width),
         .attention_norm = file.layer_norm(name + "attention.output.LayerNorm", width, epsilon),
         .mlp_input = file.linear(name + "intermediate.dense", width, mlp_width),
         .mlp_output = file.linear(name + "output.dense", mlp_width, width),
         .mlp_norm = file.layer_norm(name + "output.LayerNorm", width, epsilon)});
  }
}

Tensor<3> MiniLm::hidden_states(const Tensor<2, Int>& tokens, const Tensor<2, Bool>& mask) const {
  const auto [batch, length] = tokens.dims();
  if (length > position_embedding_.dim(0)) {
    throw ValueError(fmt::format("the model sees at most {} tokens, not {}", position_embedding_.dim(0), length));
  }
  AttentionOptions options;
  if (mask.has_value()) {
    assert_tensor(mask).has_named_dims({{"batch", batch}, {"length", length}});
    options.mask = rearrange<"batch key -> batch 1 1 key">(mask);
  }

  Tensor<3> x = embedding_norm_(embedding(tokens, token_embedding_) + position_embedding_.narrow(0, 0, length));
  for (const Block& block : blocks_) {
    const Tensor<5> parts = rearrange<"batch token (part head size) -> part batch head token size">(
        block.attention_input(x), {{"part", 3}, {"head", heads_}});
    const Tensor<4> heads = attention(parts.slice(0), parts.slice(1), parts.slice(2), options);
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

  Tensor<2> vectors = zeros({std::ssize(texts), token_embedding_.dim(1)});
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
