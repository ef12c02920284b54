#include "models/whisper.h"

#include <map>

using namespace kiln;

namespace models {
namespace {

Config whisper_config(const std::string& folder) {
  Config config(folder + "/config.json");
  config.require("model_type", R"("whisper")");
  config.require("activation_function", R"("gelu")");
  config.require("scale_embedding", "false");
  config.require("tie_word_embeddings", "true");
  return config;
}

// Whisper was trained in f16, though the smaller models are stored as f32. A matrix that f16 holds exactly is kept in
// it, which halves the memory that decoding reads for each token. The arithmetic is still in f32.
AnyTensor narrowed_if_exact(const AnyTensor& weight) {
  const AnyTensor half = weight.to(DType::f16).eval();
  return all(half == weight).item<bool>() ? half : weight;
}

Tensor<3> split_heads(const Tensor<2>& x, std::int64_t heads) {
  return rearrange<"token (head size) -> head token size">(x, {{"head", heads}});
}

}  // namespace

void Whisper::Attention::append_to(KeyValueCache& cache, const Tensor<2>& x) const {
  cache.append(split_heads(k_proj(x), heads), split_heads(v_proj(x), heads));
}

Tensor<2> Whisper::Attention::attend_to(const KeyValueCache& cache, const Tensor<2>& x, bool causal) const {
  const Tensor<3> mixed =
      attention(split_heads(q_proj(x), heads), cache.keys(), cache.values(), {.causal = causal}).as<3>();
  return out_proj(rearrange<"head token size -> token (head size)">(mixed));
}

Whisper::Whisper(const std::string& folder) : Whisper(folder, whisper_config(folder)) {}

Whisper::Whisper(const std::string& folder, const Config& config)
    : width_(config.size("d_model")),
      encoder_{.conv1 = {config.size("num_mel_bins"), width_, 3, {.padding = 1}},
               .conv2 = {width_, width_, 3, {.stride = frames_per_position, .padding = 1}},
               .embed_positions = {config.size("max_source_positions"), width_},
               .layer_norm = nn::LayerNorm(width_)},
      decoder_{.embed_tokens = {config.size("vocab_size"), width_},
               .embed_positions = {config.size("max_target_positions"), width_},
               .layer_norm = nn::LayerNorm(width_)} {
  const TensorFile file = load(folder + "/model.safetensors");
  const auto add_layers = [&](auto& layers, const std::string& part) {
    const Sizes sizes = {width_, config.size(part + "_attention_heads"), config.size(part + "_ffn_dim")};
    // A wrong number of layers is soon an error, however large it is.
    while (std::ssize(layers) < config.size(part + "_layers") && layers.size() < file.names().size())
      layers.push_back({sizes});
  };
  add_layers(encoder_.layers, "encoder");
  add_layers(decoder_.layers, "decoder");

  std::map<std::string, AnyTensor> weights;
  for (const std::string& name : file.names()) {
    const AnyTensor weight = file.at(name);
    weights[name] = weight.rank() == 2 ? narrowed_if_exact(weight) : weight;
  }
  nn::set_trainable(*this, false);
  nn::load_state_dict(*this, weights, {.ignore = {"proj_out"}, .rename = {{"model", ""}}, .keep_dtypes = true});
  empty_memory_cache();  // It holds the f32 matrices.
}

Whisper::State Whisper::encode(const Tensor<2>& spectrogram) const {
  assert_tensor(spectrogram).has_dims({bands(), frames()});
  Tensor<2> x = gelu(encoder_.conv2(gelu(encoder_.conv1(spectrogram)))).transpose() + encoder_.embed_positions.weight;
  for (const EncoderLayer& layer : encoder_.layers) {
    const Tensor<2> normalized = layer.self_attn_layer_norm(x);
    KeyValueCache all_positions;
    layer.self_attn.append_to(all_positions, normalized);
    x = x + layer.self_attn.attend_to(all_positions, normalized);
    x = x + layer.fc2(gelu(layer.fc1(layer.final_layer_norm(x))));
  }
  x = encoder_.layer_norm(x);

  State state;
  for (const DecoderLayer& layer : decoder_.layers) {
    layer.encoder_attn.append_to(state.audio.layers.emplace_back(), x);
    state.text.layers.emplace_back().reserve(context());
  }
  return state;
}

Tensor<2> Whisper::decode(const Tensor<1, Int>& tokens, State& state) const {
  state.text.check_room(tokens.size(), context());
  Tensor<2> x = decoder_.embed_tokens(tokens).to(DType::f32) +
                decoder_.embed_positions.weight.narrow(0, state.text.length(), tokens.size());
  for (std::size_t i = 0; i < decoder_.layers.size(); ++i) {
    const DecoderLayer& layer = decoder_.layers[i];
    const Tensor<2> normalized = layer.self_attn_layer_norm(x);
    layer.self_attn.append_to(state.text.layers.at(i), normalized);
    x = x + layer.self_attn.attend_to(state.text.layers.at(i), normalized, /*causal=*/true);
    x = x + layer.encoder_attn.attend_to(state.audio.layers.at(i), layer.encoder_attn_layer_norm(x));
    x = x + layer.fc2(gelu(layer.fc1(layer.final_layer_norm(x))));
  }
  return linear(decoder_.layer_norm(x), decoder_.embed_tokens.weight);
}

}  // namespace models
